"""Scoring predictions against annotated boxes, and telling what may have flattered the scores."""
