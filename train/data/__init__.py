"""What both models' training data share: the rows of a fit, their features, and sampling a batch."""
