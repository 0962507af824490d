"""DETR's ResNet and its encoder: the visual branch of TransVG and its successors. Or the ResNet alone."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModelForObjectDetection

from arca.cache.settings import ExpertSettings
from arca.extract.devices import for_speed
from arca.extract.experts import BACKBONE
from arca.extract.pixels import Pixels, fitted_size
from arca.extract.pretrained import fold_batch_norms, load_frozen

STRIDE = 32


class DetrBody:
    def __init__(self, folder: Path, settings: ExpertSettings, device: torch.device, trainable: bool = False) -> None:
        body = load_frozen(AutoModelForObjectDetection, folder).model
        body.decoder.layers = nn.ModuleList()
        self.has_encoder = not settings.family.endswith(BACKBONE)
        self.model, self.size = body if self.has_encoder else body.backbone, settings.size
        dtype = for_speed(self.model if trainable else fold_batch_norms(self.model), settings, device, trainable)
        self.pixels = Pixels.for_checkpoint(folder, device, dtype)

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        pixels = self.pixels(photos, fitted_size(photos[0], self.size))
        if self.has_encoder:
            return as_grid(self.model(pixels).encoder_last_hidden_state, pixels)
        return self.model(pixels, torch.ones_like(pixels[:, 0]))[-1][0]


def as_grid(encoder_states: Tensor, pixels: Tensor) -> Tensor:
    """The stride is 32, or 16 in the dilated variants."""
    shapes = [[-(-side // stride) for side in pixels.shape[2:]] for stride in (STRIDE, STRIDE // 2)]
    return encoder_states.mT.unflatten(2, next(each for each in shapes if each[0] * each[1] == encoder_states.shape[1]))
