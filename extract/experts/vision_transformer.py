"""What the experts that are vision transformers share."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from arca.cache.settings import ExpertSettings
from arca.extract.experts.base import ExpertNetwork
from arca.extract.runtime.framing import Fitted
from arca.extract.runtime.network import Normalise, load_frozen


class VisionTransformer(ExpertNetwork, ABC):
    """An expert whose grid is a vision transformer's patch tokens. A subclass gives `ARCHITECTURE` and `tokens`."""

    ARCHITECTURE: ClassVar[Any]

    def __init__(self, folder: Path, settings: ExpertSettings, device: torch.device, trainable: bool = False) -> None:
        super().__init__()
        self.model, self.normalise = load_frozen(self.ARCHITECTURE, folder), Normalise.for_checkpoint(folder)
        self.patch = self.model.config.patch_size
        self.framing = Fitted(long_side=settings.size, multiple=self.patch)  # the model would drop a partial patch
        self.to(device).requires_grad_(trainable)

    def forward(self, pixels: Tensor) -> Tensor:
        rows, columns = pixels.shape[1] // self.patch, pixels.shape[2] // self.patch
        tokens = self.tokens(self.normalise(pixels), rows, columns)
        return tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns))

    @abstractmethod
    def tokens(self, pixels: Tensor, rows: int, columns: int) -> Tensor:
        """Return the [P, tokens, C] output for normalised pixels. CLS and any registers come before the patches."""
