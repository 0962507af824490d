"""What a detector proposes, and the choice of anchors among it. This needs no torch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from arca.cache import ArcaError
from arca.cache.arrays import Array, library_of
from arca.cache.boxes import iou

DISTINCT, DUPLICATE, TAKEN = 2.0, 1.0, 0.0  # a box's standing in non-maximum suppression


class Candidates(NamedTuple):
    """Candidates are all the boxes that a detector proposes, in any order and of any number.

    A detector gives tensors for P photos. After it, they are arrays for one photo, without the first dimension.
    """

    features: Any  # [P, candidates, C]
    boxes_xyxy: Any  # [P, candidates, 4] float32, as fractions of the photo's width and height
    objectness: Any  # [P, candidates] float32, from 0 to 1
    classes: Any  # [P, candidates]
    grid: Any = None  # what the same weights would give as an expert, which spares a second pass


def top_k(candidates: Candidates, count: int, nms_iou: float, area_weight: float = 0.0) -> Candidates:
    """Choose one photo's `count` best distinct boxes. Where it has too few, near-duplicates fill the last places.

    They are ranked by objectness times area to the power `area_weight`. By objectness alone, a distant crowd can take
    the place of the large, half-hidden thing that a phrase is about.
    """
    if count > len(candidates.objectness):
        raise ArcaError(f"--top-k is {count}, but the detector proposes only {len(candidates.objectness)} boxes.")
    xp = library_of(candidates.objectness)
    areas = (candidates.boxes_xyxy[:, 2:] - candidates.boxes_xyxy[:, :2]).clip(0, 1).prod(1)
    ranking = xp.argsort(-candidates.objectness * areas**area_weight, stable=True)
    chosen = ranking[xp.concat([row for row, _ in _in_turn(candidates.boxes_xyxy[ranking], count, nms_iou)])]
    return Candidates(*(column[chosen] for column in candidates[:-1]))._replace(grid=candidates.grid)


def distinct_boxes(boxes_xyxy: np.ndarray, ranking: np.ndarray, most: int, nms_iou: float) -> np.ndarray:
    """Return the rows that non-maximum suppression keeps, in the order of `ranking`. It stops once it has enough."""
    turns = _in_turn(boxes_xyxy[ranking], min(most, len(ranking)), nms_iou)
    return ranking[[row.item() for row, standing in turns if standing == DISTINCT]]


def _in_turn(ranked_xyxy: Array, count: int, nms_iou: float) -> Iterator[tuple[Array, Array]]:
    """Yield the [1] row and standing of `count` boxes: those that repeat no earlier one, and then the others.

    The steps are the same whatever the boxes, so that they can be traced as a graph.
    """
    xp = library_of(ranked_xyxy)
    rows, standings = xp.arange(len(ranked_xyxy)), xp.full((len(ranked_xyxy),), DISTINCT)
    for _ in range(count):
        row = standings.argmax(0, keepdims=True)
        yield row, standings[row]
        with np.errstate(invalid="ignore"):  # two empty boxes have no IoU, and count as distinct
            is_duplicate = iou(ranked_xyxy, ranked_xyxy[row]) > nms_iou
        standings = xp.where(rows == row, TAKEN, xp.where(is_duplicate, standings.clip(max=DUPLICATE), standings))
