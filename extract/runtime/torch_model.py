"""Running a frozen model in PyTorch: on a GPU, or on a CPU if it has no graph."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from arca.cache.settings import DetectorSettings, VisionSettings
from arca.extract.runtime.devices import fastest_dtype
from arca.extract.runtime.framing import Arrays, Size
from arca.extract.runtime.network import Network, columns

BATCH_PIXELS = 2**22  # about twenty photos at 512 pixels
GPU_TURN = threading.Lock()  # so that one batch at a time takes the GPU's memory, however many workers decode


class TorchModel:
    """Photos in a row share a batch if their inputs have one shape. Padding them to it would change their features."""

    def __init__(self, model: Any, settings: VisionSettings, device: torch.device, is_built_in: bool = True) -> None:
        """A user's model is called through its documented method, even if it derives from a built-in one."""
        self.model, self.device, self.is_built_in, self.batch_pixels = model, device, is_built_in, BATCH_PIXELS
        self.method = "detect" if isinstance(settings, DetectorSettings) else "feature_grid"
        self.turn: AbstractContextManager[Any] = nullcontext() if device.type == "cpu" else GPU_TURN
        if isinstance(model, Network):
            model.freeze(settings.quantisation)
            model.lay_out(fastest_dtype(device))

    def __call__(self, photos: Sequence[Image.Image]) -> Iterator[Arrays]:
        for size, alike in groupby(photos, self._input_size):
            waiting = list(alike)
            while waiting:
                batch = waiting[: max(1, self.batch_pixels // math.prod(size))]
                try:
                    results = self._run(batch)
                except torch.OutOfMemoryError:
                    if len(batch) == 1:
                        raise
                    self.batch_pixels = len(batch) // 2 * math.prod(size)
                else:
                    yield from zip(*results, strict=True)
                    del waiting[: len(batch)]

    def _input_size(self, photo: Image.Image) -> Size:
        return self.model.framing.size(photo) if self.is_built_in else photo.size

    @torch.inference_mode()
    def _run(self, photos: Sequence[Image.Image]) -> Arrays:
        if not self.is_built_in:
            with self.turn:
                return _on_host(getattr(self.model, self.method)(photos))
        inputs = self.model.framing.inputs(photos)  # resizing need not wait for the GPU
        with self.turn:
            return _on_host(self.model(*(torch.from_numpy(array).to(self.device) for array in inputs)))


def _on_host(results: Tensor | Sequence[Tensor | None]) -> Arrays:
    return tuple((each.cpu().float() if each.is_floating_point() else each.cpu()).numpy() for each in columns(results))
