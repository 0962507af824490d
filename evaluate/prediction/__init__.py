"""Predicting on new photos: `Grounder`, its result type, drawings, and the export of a run."""
