"""DINOv2 (Oquab et al. 2024): the last layer's patch tokens."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModel

from arca.cache.settings import ExpertSettings
from arca.extract.pretrained import Pixels, for_speed, load_frozen


class Dinov2:
    def __init__(self, folder: Path, settings: ExpertSettings, device: torch.device) -> None:
        model = load_frozen(AutoModel, folder)
        self.patch = model.config.patch_size
        self.pixels = Pixels(folder, settings.size, device, multiple=self.patch)  # a remainder would be dropped
        self.model = for_speed(model, device)

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        pixels = self.pixels(photos)
        rows, columns = (side // self.patch for side in pixels.shape[-2:])
        patches = self.model(pixels).last_hidden_state[:, -rows * columns :]  # CLS comes first
        return patches.transpose(1, 2).unflatten(2, (rows, columns))
