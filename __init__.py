"""Find what a phrase refers to in a photo, having learnt from photos and phrases alone."""
