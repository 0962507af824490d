"""The interface of an expert."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from arca.cache import ArcaError
from arca.extract.experts.pooling import pool_grids
from arca.extract.runtime.network import Network


class Expert:
    """A frozen model that is given photos and their anchors' boxes, and returns a feature for each box.

    A subclass either implements `feature_grid`, which is then averaged within each box, or overrides `box_features`.
    It is built from (folder, settings, device), and several threads call one instance at once. One that can be
    fine-tuned also takes `trainable`, and keeps its module in `model`.
    """

    def box_features(self, photos: Sequence[Image.Image], boxes_xyxy: np.ndarray) -> Tensor:
        """Return [P, K, C] features for RGB photos of one size, and [P, K, 4] boxes as fractions of the photo."""
        grids = self.feature_grid(photos).detach().float().cpu().numpy()
        return torch.from_numpy(pool_grids(grids, boxes_xyxy))

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        """Return a [P, C, rows, columns] grid for RGB photos of one size. It covers each photo from edge to edge."""
        raise ArcaError(
            f"The expert {type(self).__name__} has no feature_grid. Implement it, or choose another preset."
        )


class ExpertNetwork(Network, Expert):
    """The base of the built-in experts. Its `forward` returns the grid, and can be exported."""

    def feature_grid(self, photos: Sequence[Image.Image]) -> Tensor:
        return self.run(photos)


def in_cells(grid: Tensor, cells: int) -> Tensor:
    """Resample [P, C, rows, columns] grids to [P, cells, cells, C], so that those of all photos and experts line up."""
    return interpolate(grid.float(), (cells, cells), mode="bilinear", antialias=True).permute(0, 2, 3, 1)
