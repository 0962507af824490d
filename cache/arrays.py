"""Code that runs in NumPy and in torch alike. Extraction runs it without loading torch, and an export traces it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def library_of(array: np.ndarray | Tensor) -> Any:
    """Return NumPy or torch, whichever the array belongs to. By custom it is then called `xp`."""
    return np if isinstance(array, np.ndarray) else import_module("torch")
