"""What we add to an anchor beyond the paper: its colours, its box, and how likely it is to be meant at all."""

import torch
from torch import Tensor, nn

from arca.cache.tables import COLOURS, REGIONS
from arca.train.model.arca.batches import Scenes
from arca.train.model.layers import mlp


class ColourCue(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(len(REGIONS) * len(COLOURS), width)

    def forward(self, scenes: Scenes) -> Tensor:
        return self.embed(2 * scenes.colours.sqrt())


class BoxCue(nn.Module):
    """The relation encoder sees only offsets, and not every detector's features tell where they are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = mlp(11, width, width)

    def forward(self, scenes: Scenes) -> Tensor:
        boxes, sides = _fractions(scenes)
        centres, objectness = (boxes[..., :2] + boxes[..., 2:]) / 2, scenes.objectness[..., None]
        return self.embed(torch.cat([2 * torch.cat([boxes, centres, sides, objectness], -1) - 1, sides.log() + 1], -1))


def log_prior(scenes: Scenes) -> Tensor:
    """[P, K]: people refer to things that are clearly there, and large. In proportion to objectness x √area."""
    return (scenes.objectness.clamp(min=1e-3).log() + _fractions(scenes)[1].log().mean(-1)).log_softmax(1)


def _fractions(scenes: Scenes) -> tuple[Tensor, Tensor]:
    boxes = scenes.boxes_xyxy / scenes.sizes.repeat(1, 2)[:, None]
    return boxes, boxes[..., 2:] - boxes[..., :2]
