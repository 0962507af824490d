"""The interface of an expert, and pooling its output in the anchors' boxes."""

from collections.abc import Sequence
from typing import Protocol

from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.ops import roi_align


class Expert(Protocol):
    """Built from (folder, settings, device). Several threads call one instance at once.

    One that can be fine-tuned also takes `trainable`, and keeps its module in `model`.
    """

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        """[P, C, rows, columns] for RGB photos of one size. The grid covers the whole photo, edge to edge."""


def pool(grid: Tensor, boxes_xyxy: Tensor) -> Tensor:
    """[P, K, C]: the grid's mean within [P, K, 4] boxes, given as fractions of the photo."""
    rows, columns = grid.shape[-2:]
    in_cells = boxes_xyxy * boxes_xyxy.new_tensor([columns, rows, columns, rows])
    return roi_align(grid.float(), list(in_cells), output_size=1, aligned=True).view(*boxes_xyxy.shape[:2], -1)


def in_cells(grid: Tensor, cells: int) -> Tensor:
    """[P, cells, cells, C], whatever the photos' shape. So grids of all photos and experts line up, without padding."""
    return interpolate(grid.float(), (cells, cells), mode="bilinear", antialias=True).permute(0, 2, 3, 1)
