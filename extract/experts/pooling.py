"""Averaging a grid of features within boxes."""

from collections.abc import Iterable

import numpy as np


def pool_grids(grids: Iterable[np.ndarray], boxes_xyxy: np.ndarray) -> np.ndarray:
    """Average each photo's [C, rows, columns] grid within its boxes, which gives [P, K, C] for [P, K, 4] boxes."""
    return np.stack([pool(grid.transpose(1, 2, 0), boxes) for grid, boxes in zip(grids, boxes_xyxy, strict=True)])


def pool(grid: np.ndarray, boxes_xyxy: np.ndarray) -> np.ndarray:
    """Average a [rows, columns, C] grid within [K, 4] boxes, given as fractions of the photo, which gives [K, C].

    This is RoIAlign to a single cell. Its samples lie on a lattice, so it comes apart into weights for the rows and
    weights for the columns, and is two matrix products.
    """
    rows, columns, channels = grid.shape
    x1, y1, x2, y2 = boxes_xyxy.astype(np.float32).T
    strips = _weights(y1, y2, rows) @ grid.reshape(rows, -1)
    return (_weights(x1, x2, columns)[:, None] @ strips.reshape(-1, columns, channels))[:, 0]


def _weights(starts: np.ndarray, ends: np.ndarray, cells: int) -> np.ndarray:
    """Return each cell's weight in the mean over each of K intervals along one axis, as [K, cells].

    The mean is of evenly spaced, linearly interpolated samples, about one for each cell.
    """
    starts, ends = starts * cells - 0.5, ends * cells - 0.5  # a cell's value lies at its centre
    counts = np.ceil(ends - starts).clip(min=1)
    boxes, samples = np.nonzero(np.arange(counts.max()) < counts[:, None])
    places = (starts[boxes] + (samples + 0.5) * ((ends - starts) / counts)[boxes]).clip(0, cells - 1)
    before = places.astype(int)
    after, past = np.minimum(before + 1, cells - 1), places - before
    weights = np.zeros((len(counts), cells))
    np.add.at(weights, (boxes, before), 1 - past)
    np.add.at(weights, (boxes, after), past)
    return (weights / counts[:, None]).astype(np.float32)
