"""What we add to an anchor beyond the paper: its colours, box and rank, and how likely it is to be meant at all."""

import math

import torch
from torch import Tensor, nn

from arca.cache.tables import COLOURS, REGIONS
from arca.train.model.arca.batches import SceneFeatures
from arca.train.model.layers import mlp

# Trained weights depend on these, so they are not shared with made phrases, whose like constants may be tuned.
CONFIDENT = 0.7  # as a share of the photo's best objectness
SPECK_SHARE, SPECK_AREA = 0.25, 0.02  # a speck is smaller than both: a share of the anchor, and one of the photo
TIES = (0.012, 0.025, 0.03, 0.15)  # the differences in x, y, nearness and log area that are near ties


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


class OrderCue(nn.Module):
    """Embeds an anchor's rank among the things of its class, which is what an ordinal or a superlative names.

    Ranks are counted from both ends, in x, y, nearness and size. They are counted twice, with and without specks.
    """

    RANKS = 6  # that have an input of their own. Higher ones are told by their number

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = mlp(16 * (self.RANKS + 1), width, width)

    def forward(self, scenes: SceneFeatures) -> Tensor:
        counts = soft_ranks(scenes)[..., None]
        one_hot = (1 - (counts - torch.arange(self.RANKS, device=counts.device)).abs()).relu()
        return self.embed(torch.cat([2 * one_hot, counts / 3], -1).flatten(2))


def soft_ranks(scenes: SceneFeatures) -> Tensor:
    """Count [P, K, 16] the confident anchors of the same class that lie beyond each one. A near tie counts in part."""
    boxes, sides = _fractions(scenes)
    x, y = ((boxes[..., :2] + boxes[..., 2:]) / 2).unbind(-1)
    log_area = sides.log().sum(-1)
    certainty = scenes.objectness / scenes.objectness.amax(1, keepdim=True).clamp(min=1e-9)
    is_rival = (scenes.classes[:, :, None] == scenes.classes[:, None]) * (1 - torch.eye(x.shape[1], device=x.device))
    rivals = is_rival * ((certainty - CONFIDENT) / 0.06).sigmoid()[:, None]
    speck_area = (log_area + math.log(SPECK_SHARE)).clamp(max=math.log(SPECK_AREA))
    peers = rivals * ((log_area[:, None] - speck_area[:, :, None]) / 0.35).sigmoid()
    nearness = boxes[..., 3] + 0.1 * log_area  # near things stand low in the photo, and are large
    keys = torch.stack([each / tie for each, tie in zip((x, y, nearness, log_area), TIES, strict=True)], 1)
    is_beyond = (keys[:, :, None] - keys[..., None]).sigmoid()  # [P, 4, K, K]
    weights = torch.stack([peers, rivals], 1)[:, :, None]
    beyond = (weights * is_beyond[:, None]).sum(-1)
    return torch.cat([beyond, weights.sum(-1) - beyond], 2).flatten(1, 2).mT


def log_prior(scenes: SceneFeatures) -> Tensor:
    """Return the log-probability [P, K] that an anchor is meant at all, in proportion to objectness x √area."""
    return (scenes.objectness.clamp(min=1e-3).log() + _fractions(scenes)[1].log().mean(-1)).log_softmax(1)


def _fractions(scenes: SceneFeatures) -> tuple[Tensor, Tensor]:
    boxes = scenes.boxes_xyxy / scenes.sizes.repeat(1, 2)[:, None]
    return boxes, boxes[..., 2:] - boxes[..., :2]
