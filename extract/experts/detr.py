"""DETR's ResNet and its encoder: the visual branch of TransVG and its successors. Or the ResNet alone."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForObjectDetection

from arca.cache.settings import ExpertSettings
from arca.extract.experts import BACKBONE
from arca.extract.experts.base import ExpertNetwork
from arca.extract.runtime.framing import Fitted
from arca.extract.runtime.network import Normalise, load_frozen


class DetrBody(ExpertNetwork):
    """DETR without its decoder, as an expert. A family that ends in `BACKBONE` also leaves out the encoder."""

    def __init__(self, folder: Path, settings: ExpertSettings, device: torch.device, trainable: bool = False) -> None:
        super().__init__()
        body = load_frozen(AutoModelForObjectDetection, folder).model
        body.decoder.layers = nn.ModuleList()
        self.has_encoder = not settings.family.endswith(BACKBONE)
        self.stride = stride_of(body.backbone)
        self.model = body if self.has_encoder else body.backbone
        self.framing, self.normalise = Fitted(long_side=settings.size), Normalise.for_checkpoint(folder)
        self.to(device).requires_grad_(trainable)

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = self.normalise(pixels)
        if self.has_encoder:
            return as_grid(self.model(inputs).encoder_last_hidden_state, inputs, self.stride)
        return _last_map(self.model, inputs)


def stride_of(resnet: Any) -> int:
    """Measure how many pixels wide a cell of the ResNet's last map is: 32, or 16 in the dilated variants."""
    side = 64
    return side // _last_map(resnet, torch.zeros(1, 3, side, side)).shape[-1]


def as_grid(encoder_states: Tensor, inputs: Tensor, stride: int) -> Tensor:
    """Reshape the encoder's [P, cells, C] states to the [P, C, rows, columns] grid that they came from."""
    rows, columns = ((side + stride - 1) // stride for side in inputs.shape[2:])
    return encoder_states.mT.unflatten(2, (rows, columns))


def _last_map(resnet: Any, inputs: Tensor) -> Tensor:
    return resnet(inputs, torch.ones_like(inputs[:, 0]))[-1][0]
