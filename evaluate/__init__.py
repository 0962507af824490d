"""Using a run: predictions, scores, labels, reports and sweeps, and a look inside caches and runs."""

from arca.extract.runtime.collector import attach_lazily

# Each name in __init__.pyi is imported when it is first used, so that looking into a cache does not wait for torch.
__getattr__, __dir__, __all__ = attach_lazily(__name__, __file__)
