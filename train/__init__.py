"""Phase 2: train a light head on a cache."""

from arca.extract.runtime.collector import attach_lazily

__getattr__, __dir__, __all__ = attach_lazily(__name__, __file__)
