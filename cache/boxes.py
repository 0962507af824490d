"""The box convention: float32 x1, y1, x2, y2 in the photo's own pixels. Only users' files hold x, y, w, h."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arca.cache.arrays import Array, library_of
from arca.cache.ragged import Ragged

STEPS_PER_PIXEL = 8
IOU_THRESHOLD = 0.5


def xywh_to_xyxy(boxes_xywh: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes_xywh[..., :2], boxes_xywh[..., :2] + boxes_xywh[..., 2:]], -1).astype(np.float32)


def lists_to_xyxy(lists_xywh: Sequence[Sequence[Any]]) -> Ragged:
    """Make a column from each row's list of boxes, as users' files give them."""
    boxes_xywh = np.array([box for each in lists_xywh for box in each], np.float64).reshape(-1, 4)
    return Ragged(np.fromiter(map(len, lists_xywh), np.int32, len(lists_xywh)), xywh_to_xyxy(boxes_xywh))


def xyxy_to_xywh(boxes_xyxy: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes_xyxy[..., :2], boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]], -1)


def fit_into_photo(boxes_xyxy: Array, photo_size: tuple[int, int] | Array) -> Array:
    """Clip boxes to a photo of this width and height, leaving each at least a pixel across.

    Corners snap to eighths of a pixel. Those are exact in binary and short in decimal, so a box that is written out
    as x, y, w, h is the very box that was scored.
    """
    xp = library_of(boxes_xyxy)
    size = xp.asarray(photo_size)
    snapped = (boxes_xyxy * STEPS_PER_PIXEL).round() / STEPS_PER_PIXEL
    top_left = snapped[..., :2].clip(min=0).clip(max=size - 1)
    return xp.asarray(xp.concat([top_left, snapped[..., 2:].clip(top_left + 1, size)], axis=-1), dtype=xp.float32)


def iou(first_xyxy: Array, second_xyxy: Array) -> Array:
    """Compute the intersection over union of [..., 4] boxes, broadcast."""
    top_left = first_xyxy[..., :2].clip(min=second_xyxy[..., :2])
    bottom_right = first_xyxy[..., 2:].clip(max=second_xyxy[..., 2:])
    overlap = (bottom_right - top_left).clip(min=0).prod(-1)
    first_area = (first_xyxy[..., 2:] - first_xyxy[..., :2]).prod(-1)
    second_area = (second_xyxy[..., 2:] - second_xyxy[..., :2]).prod(-1)
    return overlap / (first_area + second_area - overlap)


def overlaps(predicted_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Compute each IoU as it is scored: in float64, and as 0 where a box is missing."""
    return np.nan_to_num(iou(predicted_xyxy.astype(np.float64), true_xyxy.astype(np.float64)))


def hits(predicted_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Tell whether each box is right, which takes an IoU above 0.5. Exactly 0.5 is a miss."""
    return overlaps(predicted_xyxy, true_xyxy) > IOU_THRESHOLD


def covered(anchors_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Tell for each row whether any of its [B, K, 4] anchors is right.

    The mean is recall@K, the best accuracy possible.
    """
    return np.asarray(hits(anchors_xyxy, true_xyxy[:, None]).any(1))
