"""Phase 1: run the frozen models over photos and phrases once, and cache what they give."""

from arca.extract.runtime.collector import attach_lazily

__getattr__, __dir__, __all__ = attach_lazily(__name__, __file__)
