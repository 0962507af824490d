"""Any timm backbone: its last feature map, for the whole photo squeezed to a square."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor

from arca.cache import ArcaError
from arca.cache.settings import ExpertSettings
from arca.extract.devices import for_speed
from arca.extract.pixels import Pixels


class TimmBackbone:
    def __init__(self, folder: Path, settings: ExpertSettings, device: torch.device, trainable: bool = False) -> None:
        try:
            model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True)
        except Exception as error:  # timm passes on whatever its readers raise
            raise ArcaError(f"timm cannot load {folder}: {error}") from error
        if not hasattr(model, "forward_intermediates"):
            raise ArcaError(f"This release of timm gives no feature map for {settings.name}. Upgrade timm.")
        self.model, config = model.eval().requires_grad_(False), model.pretrained_cfg
        (_, height, width), dtype = config["input_size"], for_speed(self.model, settings, device, trainable)
        self.size = (settings.size,) * 2 if settings.cells and not config.get("fixed_input_size") else (width, height)
        self.pixels = Pixels(config["mean"], config["std"], device, dtype)

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        pixels = self.pixels(photos, self.size)
        return self.model.forward_intermediates(pixels, indices=1, norm=True, intermediates_only=True)[0]
