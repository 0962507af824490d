"""Ours: telling the second stage where to look. Left to learn that from boxes alone, it needs far more data."""

import torch
from torch import Tensor, nn

from arca.cache.boxes import IOU_THRESHOLD, iou

SPREAD = 0.2  # the standard deviation of the cells that count as a box's middle, as a share of its sides
COMMITMENT = 8


class Focus(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.sought = nn.Linear(width, width)

    def forward(self, cells: Tensor, phrase: Tensor) -> Tensor:
        """Give the log-probability [B, G] that each of [B, G, D] cells is in the middle of the [B, D] phrase's box."""
        return (cells @ self.sought(phrase)[..., None])[..., 0].float().mul(cells.shape[-1] ** -0.5).log_softmax(1)


def commit(focus: Tensor, cell_boxes_xyxy: Tensor) -> Tensor:
    """Narrow the focus to the cells that see the box which most of it agrees on.

    Between two candidates, regression would give a box that fits neither. The likeliest cell is no guide either, as a
    large thing's probability is spread over many.
    """
    overlaps = iou(cell_boxes_xyxy[:, :, None], cell_boxes_xyxy[:, None]).nan_to_num()
    best = (overlaps @ focus.exp()[..., None]).argmax(1, keepdim=True)
    return focus + COMMITMENT * overlaps.take_along_dim(best, 1)[:, 0].clamp(min=1e-3).log()


def agreement(focus: Tensor, cell_boxes_xyxy: Tensor, boxes_xyxy: Tensor) -> Tensor:
    """Measure the share [B] of the focus that lies on cells which see about this box."""
    overlaps = iou(cell_boxes_xyxy, boxes_xyxy[:, None]).nan_to_num()
    return (focus.exp() * ((overlaps - IOU_THRESHOLD) / 0.05).sigmoid()).sum(1).clamp(max=1)


def middle_cells(boxes_xyxy: Tensor, cells: int) -> Tensor:
    """Make the focus's target [B, G]: a Gaussian about each box's centre."""
    centres, sides = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2, boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
    offsets = cell_centres(cells, boxes_xyxy.device) - centres[:, None]
    return (offsets / (SPREAD * sides.clamp(min=1 / cells)[:, None])).square().sum(2).mul(-0.5).softmax(1)


def cell_centres(cells: int, device: torch.device | None = None) -> Tensor:
    """List the cells' centres [G, 2], as x and y in fractions of the photo, row by row."""
    steps = (torch.arange(cells, device=device) + 0.5) / cells
    return torch.cartesian_prod(steps, steps).flip(1)
