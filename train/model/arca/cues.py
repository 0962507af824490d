"""What we add to an anchor beyond the paper: its colours, its box, and how likely it is to be meant at all."""

import torch
from torch import Tensor, nn

from arca.cache.tables import COLOURS, REGIONS
from arca.train.model.arca.batches import SceneFeatures
from arca.train.model.layers import mlp


class ColourCue(nn.Module):
    """Embeds the share of each colour in each region of an anchor's box."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(len(REGIONS) * len(COLOURS), width)

    def forward(self, scenes: SceneFeatures) -> Tensor:
        return self.embed(2 * scenes.colours.sqrt())


class BoxCue(nn.Module):
    """Embeds an anchor's box and objectness. The relation encoder sees only offsets between boxes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = mlp(11, width, width)

    def forward(self, scenes: SceneFeatures) -> Tensor:
        boxes, sides = _fractions(scenes)
        centres, objectness = (boxes[..., :2] + boxes[..., 2:]) / 2, scenes.objectness[..., None]
        return self.embed(torch.cat([2 * torch.cat([boxes, centres, sides, objectness], -1) - 1, sides.log() + 1], -1))


def log_prior(scenes: SceneFeatures) -> Tensor:
    """Return the log-probability [P, K] that an anchor is meant at all, in proportion to objectness x √area."""
    return (scenes.objectness.clamp(min=1e-3).log() + _fractions(scenes)[1].log().mean(-1)).log_softmax(1)


def _fractions(scenes: SceneFeatures) -> tuple[Tensor, Tensor]:
    boxes = scenes.boxes_xyxy / scenes.sizes.repeat(1, 2)[:, None]
    return boxes, boxes[..., 2:] - boxes[..., :2]
