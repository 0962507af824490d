"""The interface of an expert."""

from collections.abc import Sequence
from typing import Protocol

from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from arca.extract.runtime.network import Network


class Expert(Protocol):
    """Built from (folder, settings, device). Several threads call one instance at once.

    One that can be fine-tuned also takes `trainable`, and keeps its module in `model`.
    """

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        """[P, C, rows, columns] for RGB photos of one size. The grid covers the whole photo, edge to edge."""


class ExpertNetwork(Network):
    """An expert whose `forward` returns the grid, and can be exported."""

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        return self.run(photos)


def in_cells(grid: Tensor, cells: int) -> Tensor:
    """[P, cells, cells, C], whatever the photos' shape. So grids of all photos and experts line up, without padding."""
    return interpolate(grid.float(), (cells, cells), mode="bilinear", antialias=True).permute(0, 2, 3, 1)
