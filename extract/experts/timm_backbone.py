"""Any timm backbone: its last feature map, for the whole photo squeezed to a square."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from arca.cache import ArcaError
from arca.cache.settings import ExpertSettings
from arca.extract.experts.base import ExpertNetwork
from arca.extract.runtime.framing import Squeezed
from arca.extract.runtime.network import Normalise


class TimmBackbone(ExpertNetwork):
    """A timm model as an expert."""

    def __init__(self, folder: Path, settings: ExpertSettings, device: torch.device, trainable: bool = False) -> None:
        super().__init__()
        try:
            model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True)
        except Exception as error:  # timm passes on whatever its readers raise
            raise ArcaError(f"timm cannot load {folder}: {error}") from error
        if not hasattr(model, "forward_intermediates"):
            raise ArcaError(f"This release of timm gives no feature map for {settings.name}. Upgrade timm.")
        self.model, config = model.eval(), model.pretrained_cfg
        _, height, width = config["input_size"]
        if settings.cells and not config.get("fixed_input_size"):
            height = width = settings.size
        self.framing, self.normalise = Squeezed(width=width, height=height), Normalise(config["mean"], config["std"])
        self.to(device).requires_grad_(trainable)

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = self.normalise(pixels)
        return self.model.forward_intermediates(inputs, indices=1, norm=True, intermediates_only=True)[0]
