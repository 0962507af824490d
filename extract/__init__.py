"""Phase 1: run the frozen models over photos and phrases once, and cache what they give."""

from arca.extract.features import extract_features

__all__ = ["extract_features"]
