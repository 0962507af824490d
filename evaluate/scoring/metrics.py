"""The metrics. Every phrase counts once, against its box as annotated."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arca.cache.boxes import hits, overlaps
from arca.cache.tables import Table

RESAMPLES, FEWEST_PHOTOS = 1000, 10


@dataclass(frozen=True)
class Comparison(Table):
    """The predicted and the true box of each of B phrases, from which every score is computed."""

    predicted_xyxy: np.ndarray  # [B, 4] NaN where there is no prediction, which is a miss
    true_xyxy: np.ndarray  # [B, 4]
    photos: np.ndarray  # [B] any numbers that tell photos apart
    reachable: np.ndarray  # [B] 1 if any anchor would be right, else 0; NaN for a model without anchors

    @property
    def ious(self) -> np.ndarray:
        return overlaps(self.predicted_xyxy, self.true_xyxy)

    @property
    def is_right(self) -> np.ndarray:
        return hits(self.predicted_xyxy, self.true_xyxy)

    @property
    def accuracy(self) -> float:
        return percent(self.is_right)

    def summary(self) -> dict[str, Any]:
        """Give the scores of all these rows together, in percent."""
        return {
            "expressions": len(self),
            "accuracy": self.accuracy,
            "recall_at_k": None if np.isnan(self.reachable).any() else percent(self.reachable),
            "interval_95": interval(self.is_right, self.photos),
            "mean_iou": percent(self.ious),
            "accuracy_at_75": percent(self.ious > 0.75),
            "accuracy_at_90": percent(self.ious > 0.9),
        }

    def by_split(self, splits: np.ndarray, datasets: np.ndarray) -> dict[str, Any]:
        """Give the summary of each split, with that of each of its data sets."""
        scores = {}
        for split in dict.fromkeys(splits.tolist()):
            names = sorted(set(datasets[splits == split].tolist()))
            by_dataset = {name: self.take((splits == split) & (datasets == name)).summary() for name in names}
            scores[split] = self.take(splits == split).summary() | {"by_dataset": by_dataset}
        return scores


def covered(anchors_xyxy: np.ndarray, true_xyxy: np.ndarray) -> np.ndarray:
    """Tell for each row whether any of its [B, K, 4] anchors is right.

    The mean is recall@K, the best accuracy possible.
    """
    return np.asarray(hits(anchors_xyxy, true_xyxy[:, None]).any(1))


def interval(right: np.ndarray, photos: np.ndarray) -> list[float] | None:
    """Compute a 95% bootstrap interval for the accuracy. Photos are resampled whole, as their phrases fail together."""
    _, first_rows, photo_of_row = np.unique(photos, return_index=True, return_inverse=True)
    if len(first_rows) < FEWEST_PHOTOS:  # it would come out far too narrow
        return None
    counts = np.stack([np.bincount(photo_of_row, right), np.bincount(photo_of_row)])[:, np.argsort(first_rows)]
    rng = np.random.default_rng(0)
    total = len(first_rows)
    sums = np.array([counts.take(rng.integers(total, size=total), 1).sum(1) for _ in range(RESAMPLES)])
    return np.percentile(100 * sums[:, 0] / sums[:, 1], [2.5, 97.5]).round(2).tolist()


def percent(values: np.ndarray) -> float:
    return round(100 * float(values.mean()), 2)


def describe_unchanged(split: str, share: float) -> str:
    """Word the warning that a split's true boxes include uncorrected predictions."""
    return f"{split}: {share:.3g}% of the true boxes are predictions that were left unchanged, which flatters a score."
