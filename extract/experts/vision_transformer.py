"""What the experts that are vision transformers share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from arca.cache.settings import ExpertSettings
from arca.extract.devices import for_speed
from arca.extract.pixels import Pixels, fitted_size
from arca.extract.pretrained import load_frozen


class VisionTransformer(ABC):
    ARCHITECTURE: ClassVar[Any]

    def __init__(self, folder: Path, settings: ExpertSettings, device: torch.device, trainable: bool = False) -> None:
        self.model = load_frozen(self.ARCHITECTURE, folder)
        self.size, self.patch = settings.size, self.model.config.patch_size
        dtype = for_speed(self.model, settings, device, trainable, self.unquantised())
        self.pixels = Pixels.for_checkpoint(folder, device, dtype)

    def unquantised(self) -> list[torch.nn.Module]:
        """The parts that 8 bits do not suffice for."""
        return []

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        width, height = fitted_size(photos[0], self.size, self.patch)  # the model would drop a partial patch
        rows, columns = height // self.patch, width // self.patch
        tokens = self.tokens(self.pixels(photos, (width, height)), rows, columns)
        return tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns))

    @abstractmethod
    def tokens(self, pixels: Tensor, rows: int, columns: int) -> Tensor:
        """[P, tokens, C], with the patches last: CLS and any registers come before them."""
