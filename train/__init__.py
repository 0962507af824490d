"""Phase 2: train a light head on a cache."""

from arca.train.extensions import Extension
from arca.train.fitting import fit

__all__ = ["Extension", "fit"]
