"""Computing the features that a cache lacks: the plan, the workers, and the models' pass over each photo."""
