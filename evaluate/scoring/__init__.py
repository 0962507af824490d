"""Scores against annotated boxes, with what may have flattered them."""
