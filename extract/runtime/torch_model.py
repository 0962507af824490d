"""Running a frozen model in PyTorch: on a GPU, or on a CPU if it has no graph."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings, VisionSettings
from arca.extract.experts.base import Expert
from arca.extract.runtime.devices import fastest_dtype
from arca.extract.runtime.framing import Arrays, Size
from arca.extract.runtime.network import Network, output_tensors

BATCH_PIXELS = 2**22  # about twenty photos at 512 pixels
GPU_LOCK = threading.Lock()  # so that one batch at a time takes the GPU's memory, however many workers decode


class TorchModel:
    """A detector or an expert that PyTorch runs in batches, which shrink if memory runs out.

    Consecutive photos share a batch if their inputs have one shape. Padding them to it would change their features.
    """

    def __init__(self, model: Any, settings: VisionSettings, device: torch.device, is_built_in: bool = True) -> None:
        """A user's model is called through its documented method, even if it derives from a built-in one."""
        self.model, self.device, self.is_built_in = model, device, is_built_in
        self.batch_pixels = BATCH_PIXELS
        self.method = "detect" if isinstance(settings, DetectorSettings) else "feature_grid"
        self.takes_boxes = getattr(type(model), "box_features", Expert.box_features) is not Expert.box_features
        self.lock: AbstractContextManager[Any] = nullcontext() if device.type == "cpu" else GPU_LOCK
        if isinstance(model, Network):
            model.freeze(settings.quantisation)
            model.lay_out(fastest_dtype(device))

    def __call__(self, photos: Sequence[Image.Image], boxes_xyxy: np.ndarray | None = None) -> Iterator[Arrays]:
        """Yield each photo's results. Given [P, K, 4] boxes, those are an expert's `box_features`."""
        for size, alike in groupby(range(len(photos)), lambda row: self._input_size(photos[row])):
            waiting = list(alike)
            while waiting:
                batch = waiting[: max(1, self.batch_pixels // math.prod(size))]
                boxes = None if boxes_xyxy is None else boxes_xyxy[batch]
                try:
                    results = self._run([photos[row] for row in batch], boxes)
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
    def _run(self, photos: Sequence[Image.Image], boxes_xyxy: np.ndarray | None) -> Arrays:
        inputs = self.model.framing.inputs(photos) if self.is_built_in else ()  # resizing need not wait for the GPU
        with self.lock:
            if boxes_xyxy is not None:
                features = self.model.box_features(photos, boxes_xyxy)
                if features.shape[:-1] != boxes_xyxy.shape[:-1]:
                    raise ArcaError(f"box_features should give [photos, boxes, channels], not {list(features.shape)}.")
                return _on_host(features)
            if self.is_built_in:
                return _on_host(self.model(*(torch.from_numpy(array).to(self.device) for array in inputs)))
            return _on_host(getattr(self.model, self.method)(photos))


def _on_host(results: Tensor | Sequence[Tensor | None]) -> Arrays:
    """Copy a model's results to NumPy arrays, with floats as float32."""
    return tuple(
        (each.cpu().float() if each.is_floating_point() else each.cpu()).numpy() for each in output_tensors(results)
    )
