"""What a detector proposes, and the choice of anchors among it. This needs no torch."""

from typing import Any, NamedTuple

import numpy as np

from arca.cache import ArcaError
from arca.cache.boxes import iou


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
    areas = (candidates.boxes_xyxy[:, 2:] - candidates.boxes_xyxy[:, :2]).clip(0, 1).prod(1)
    ranking = np.argsort(-candidates.objectness * areas**area_weight, kind="stable")
    distinct = distinct_boxes(candidates.boxes_xyxy, ranking, count, nms_iou)
    chosen = np.concatenate([distinct, ranking[~np.isin(ranking, distinct)]])[:count]
    return Candidates(*(column[chosen] for column in candidates[:-1]))._replace(grid=candidates.grid)


def distinct_boxes(boxes_xyxy: np.ndarray, ranking: np.ndarray, most: int, nms_iou: float) -> np.ndarray:
    """Return the rows that non-maximum suppression keeps, in the order of `ranking`. It stops once it has enough."""
    distinct, remaining = list[int](), ranking
    while len(remaining) and len(distinct) < most:
        best, rest = remaining[0], remaining[1:]
        with np.errstate(invalid="ignore"):  # two empty boxes have no IoU, and count as distinct
            is_duplicate = iou(boxes_xyxy[rest], boxes_xyxy[best]) > nms_iou
        distinct.append(best)
        remaining = rest[~is_duplicate]
    return np.array(distinct, int)
