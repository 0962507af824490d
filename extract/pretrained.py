"""What the vision models from transformers share: loading for inference, and turning photos into their input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights
from transformers.utils import logging as transformers_logging

from arca.cache.errors import ArcaError, listing
from arca.extract.devices import fastest_dtype
from arca.extract.sources import read_json


def load_frozen(architecture: Any, folder: Path) -> Any:
    """A model in float32, ready for inference. Left alone, transformers would fill missing weights at random."""
    with _quiet():
        try:
            model, report = architecture.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
        except (SafetensorError, RuntimeError) as error:
            raise ArcaError(f"The weights in {folder} are damaged, or do not fit its config.json: {error}") from error
    if report["missing_keys"]:
        raise ArcaError(f"The checkpoint in {folder} lacks these weights:{listing(sorted(report['missing_keys']))}")
    return model.eval().requires_grad_(False)


def for_speed(model: nn.Module, device: torch.device) -> nn.Module:
    """Fold each batch norm into the convolution before it, then take the fastest dtype and memory layout."""
    for parent in list(model.modules()):
        for (_, before), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(before, nn.Conv2d) and "BatchNorm2d" in type(norm).__name__:
                state, epsilon = norm.state_dict(), getattr(norm, "eps", 1e-5)
                statistics = state["running_mean"], state["running_var"], epsilon, state["weight"], state["bias"]
                before.weight, before.bias = fuse_conv_bn_weights(before.weight, before.bias, *statistics)
                setattr(parent, name, nn.Identity())
    return model.to(device, fastest_dtype(device), memory_format=torch.channels_last)  # type: ignore[call-overload]


class Pixels:
    """Resizes whole photos and normalises them. The stock processors crop or pad, which would move every box."""

    def __init__(self, folder: Path, long_side: int, device: torch.device, multiple: int = 1) -> None:
        config = read_json(folder / "preprocessor_config.json")
        self.mean = 255 * torch.tensor(config["image_mean"], device=device)
        self.std = 255 * torch.tensor(config["image_std"], device=device)
        self.long_side, self.multiple, self.device = long_side, multiple, device

    def __call__(self, photos: Sequence[Image.Image]) -> Tensor:
        """[P, 3, height, width] from photos of one size."""
        steps = self.long_side / max(photos[0].size) / self.multiple
        width, height = (self.multiple * max(1, round(side * steps)) for side in photos[0].size)
        resized = np.array([photo.resize((width, height), Image.Resampling.BILINEAR) for photo in photos])
        pixels = (torch.from_numpy(resized).to(self.device) - self.mean) / self.std
        return pixels.to(fastest_dtype(self.device)).permute(0, 3, 1, 2)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()
