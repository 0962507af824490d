"""The rules of scoring. Every phrase counts once, against its box as annotated."""

import numpy as np

from arca.cache.boxes import iou

IOU_THRESHOLD = 0.5


def hits(predicted_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Whether each box is right. An IoU of exactly 0.5 is a miss."""
    return iou(predicted_xyxy.astype(np.float64), true_xyxy.astype(np.float64)) > IOU_THRESHOLD


def covered(anchors_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Whether any of [B, K, 4] anchors would be right. The share is recall@K, which bounds the accuracy."""
    return np.asarray(hits(anchors_xyxy, true_xyxy[:, None]).any(1))


def percent(flags: np.ndarray) -> float:
    return round(100 * float(flags.mean()), 2)
