"""Masks in the forms in which files hold them: COCO's run lengths, and YOLO's single polygon."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from arca.cache.outlines import RunLengths

POLYGON_TOLERANCE = 0.6  # pixels by which a polygon may cut a corner, which makes a line of a staircase


def to_run_lengths(mask: np.ndarray) -> RunLengths:
    """Compress a [height, width] boolean mask."""
    encoded: Any = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def area_of(mask: RunLengths) -> int:
    return int(coco_masks.area(mask))


def to_polygon(mask: RunLengths) -> np.ndarray:
    """Trace a mask as one polygon of [N, 2] points x, y. It has none if the mask is empty.

    YOLO has one polygon for each object, so its parts and holes are joined by cuts that have no width.
    """
    from skimage.measure import approximate_polygon, find_contours

    x, y, width, height = coco_masks.toBbox(mask).astype(int).tolist()
    padded = np.pad(coco_masks.decode(mask)[y : y + height, x : x + width], 1)  # so that every contour is closed
    contours = [approximate_polygon(each, POLYGON_TOLERANCE)[:-1] for each in find_contours(padded, 0.5)]
    polygon, *others = sorted((each for each in contours if len(each) > 2), key=len, reverse=True) or [np.zeros((0, 2))]
    for other in others:
        distances = np.square(polygon[:, None] - other).sum(2)
        here, there = np.unravel_index(distances.argmin(), distances.shape)
        polygon = np.concatenate([polygon[: here + 1], other[there:], other[: there + 1], polygon[here:]])
    # Contours count rows and columns from the centre of the padding's first pixel.
    return polygon[:, ::-1] + (x - 0.5, y - 0.5)
