"""The rules of scoring. Every phrase counts once, against its box as annotated."""

from typing import Any, NamedTuple, Self

import numpy as np

from arca.cache.boxes import IOU_THRESHOLD, hits

RESAMPLES, FEWEST_PHOTOS = 1000, 10


class Outcomes(NamedTuple):
    """A row for each phrase."""

    ious: np.ndarray
    photos: np.ndarray  # anything that tells photos apart
    reachable: np.ndarray | None  # None for a model without anchors

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.ious[rows], self.photos[rows], None if self.reachable is None else self.reachable[rows])

    def summary(self) -> dict[str, Any]:
        return {
            "expressions": len(self.ious),
            "accuracy": percent(self.ious > IOU_THRESHOLD),
            "recall_at_k": None if self.reachable is None else percent(self.reachable),
            "interval_95": interval(self.ious > IOU_THRESHOLD, self.photos),
            "mean_iou": percent(self.ious),
            "accuracy_at_75": percent(self.ious > 0.75),
            "accuracy_at_90": percent(self.ious > 0.9),
        }

    def by_split(self, splits: np.ndarray, datasets: np.ndarray) -> dict[str, Any]:
        scores = {}
        for split in dict.fromkeys(splits.tolist()):
            names = sorted(set(datasets[splits == split].tolist()))
            by_dataset = {name: self.take((splits == split) & (datasets == name)).summary() for name in names}
            scores[split] = self.take(splits == split).summary() | {"by_dataset": by_dataset}
        return scores


def covered(anchors_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Whether any of [B, K, 4] anchors would be right. The share is recall@K, which bounds the accuracy."""
    return np.asarray(hits(anchors_xyxy, true_xyxy[:, None]).any(1))


def interval(right: np.ndarray, photos: np.ndarray) -> list[float] | None:
    """A 95% bootstrap interval for the accuracy. Photos are resampled whole, as their phrases fail together."""
    _, first_rows, photo_of_row = np.unique(photos, return_index=True, return_inverse=True)
    if len(first_rows) < FEWEST_PHOTOS:  # it would come out far too narrow
        return None
    counts = np.stack([np.bincount(photo_of_row, right), np.bincount(photo_of_row)])[:, np.argsort(first_rows)]
    random, total = np.random.default_rng(0), len(first_rows)
    sums = np.array([counts.take(random.integers(total, size=total), 1).sum(1) for _ in range(RESAMPLES)])
    return np.percentile(100 * sums[:, 0] / sums[:, 1], [2.5, 97.5]).round(2).tolist()


def percent(values: np.ndarray) -> float:
    return round(100 * float(values.mean()), 2)


def describe_unchanged(split: str, share: float) -> str:
    return f"{split}: {share:.3g}% of the true boxes are predictions that were left unchanged, which flatters a score."
