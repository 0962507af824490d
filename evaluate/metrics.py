"""The rules of scoring. Every phrase counts once, against its box as annotated."""

import numpy as np

from arca.cache.boxes import hits


def covered(anchors_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Whether any of [B, K, 4] anchors would be right. The share is recall@K, which bounds the accuracy."""
    return np.asarray(hits(anchors_xyxy, true_xyxy[:, None]).any(1))


def percent(flags: np.ndarray) -> float:
    return round(100 * float(flags.mean()), 2)
