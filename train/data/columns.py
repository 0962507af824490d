"""Features are held on the device if they fit, and else streamed from the cache. The batches are the same."""

import os
from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from arca.cache import ArcaError
from arca.cache.shards import StoredArray

PIECE_BYTES = 2**28
MEMORY_VARIABLE, DEFAULT_MEGABYTES = "ARCA_FEATURES_MB", 1000
FITS_ON_GPU = ContextVar("FITS_ON_GPU", default=1)  # which all look at its free memory at once, as a sweep's do


class Columns:
    """Equally long arrays, from which batches take rows."""

    def __init__(self, arrays: Sequence[np.ndarray | StoredArray], device: torch.device) -> None:
        self.device, self.shapes = device, [array.shape for array in arrays]
        self.streams = sum(array.nbytes for array in arrays) > _room(device)
        self._arrays = [
            array if self.streams and isinstance(array, StoredArray) else _hold(array, device) for array in arrays
        ]

    def take(self, rows: np.ndarray) -> list[Tensor]:
        """Gather these rows of each array on the device, in float32."""
        index = send(rows, self.device)
        taken = (each[index] if isinstance(each, Tensor) else send(each[rows], self.device) for each in self._arrays)
        return [each.float() for each in taken]


def send(array: np.ndarray | StoredArray, device: torch.device) -> Tensor:
    """Copy an array to the device. It is pinned first, or the copy might wait for all that the GPU has queued."""
    tensor = torch.from_numpy(np.asarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _hold(array: np.ndarray | StoredArray, device: torch.device) -> Tensor:
    """Copy an array to the device a piece at a time, as a GPU may have more room than its host has for each rank."""
    if isinstance(array, np.ndarray):
        return send(array, device)
    held, step = torch.empty(array.shape, dtype=torch.float16, device=device), max(1, PIECE_BYTES // array[:1].nbytes)
    for start in range(0, len(array), step):
        held[start : start + step] = send(array[start : start + step], device)
    return held


def _room(device: torch.device) -> float:
    """Return how many bytes may be held. On a CPU more gains little, as the operating system keeps what was read."""
    if MEMORY_VARIABLE not in os.environ:
        is_gpu = device.type == "cuda"
        return torch.cuda.mem_get_info(device)[0] / 2 / FITS_ON_GPU.get() if is_gpu else DEFAULT_MEGABYTES * 1e6
    try:
        return float(os.environ[MEMORY_VARIABLE]) * 1e6
    except ValueError:
        raise ArcaError(f"{MEMORY_VARIABLE} should be a number, not '{os.environ[MEMORY_VARIABLE]}'.") from None
