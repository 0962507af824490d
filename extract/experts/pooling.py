"""Averaging a grid of features within boxes."""

from collections.abc import Iterable

from arca.cache.arrays import Array, library_of


def pool_grids(grids: Iterable[Array], boxes_xyxy: Array) -> Array:
    """Average each photo's [C, rows, columns] grid within its boxes, which gives [P, K, C] for [P, K, 4] boxes."""
    xp = library_of(boxes_xyxy)
    return xp.stack([pool(xp.moveaxis(grid, 0, 2), boxes) for grid, boxes in zip(grids, boxes_xyxy, strict=True)])


def pool(grid: Array, boxes_xyxy: Array) -> Array:
    """Average a [rows, columns, C] grid within [K, 4] boxes, given as fractions of the photo, which gives [K, C].

    This is RoIAlign to a single cell. Its samples lie on a lattice, so it comes apart into weights for the rows and
    weights for the columns, and is two matrix products.
    """
    xp, (rows, columns, channels) = library_of(grid), grid.shape
    x1, y1, x2, y2 = xp.asarray(boxes_xyxy, dtype=xp.float32).T
    strips = _weights(y1, y2, rows) @ grid.reshape(rows, -1)
    return (_weights(x1, x2, columns)[:, None] @ strips.reshape(-1, columns, channels))[:, 0]


def _weights(starts: Array, ends: Array, cells: int) -> Array:
    """Return each cell's weight in the mean over each of K intervals along one axis, as [K, cells].

    The mean is of evenly spaced, linearly interpolated samples, about one for each cell. A sample's weights are the
    second differences of how far each cell lies past it, and over all samples those distances are an arithmetic series.
    """
    xp = library_of(starts)
    starts, ends = starts * cells - 0.5, ends * cells - 0.5  # a cell's value lies at its centre
    counts = xp.ceil(ends - starts).clip(min=1)
    gaps = (ends - starts) / counts
    starts, gaps, counts = (xp.asarray(each[:, None], dtype=xp.float64) for each in (starts, gaps, counts))
    past_first = xp.arange(cells) - (starts + gaps / 2)
    passed = xp.ceil(past_first / gaps.clip(min=1e-9)).clip(min=0).clip(max=counts)
    past_all = passed * (past_first - gaps * (passed - 1) / 2) / counts
    # This is the weight of all cells up to each one. A sample beyond the grid's edge counts for the cell there.
    so_far = xp.concat([xp.zeros_like(counts), past_all[:, 1:] - past_all[:, :-1], xp.ones_like(counts)], axis=1)
    return xp.asarray((so_far[:, 1:] - so_far[:, :-1]).clip(min=0), dtype=xp.float32)
