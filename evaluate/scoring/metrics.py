"""The metrics. Every phrase counts once, against its boxes as annotated."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from arca.cache.boxes import IOU_THRESHOLD, hits, overlaps
from arca.cache.ragged import Ragged
from arca.cache.tables import Expressions
from arca.extract.annotations.matching import Answers

RESAMPLES, FEWEST_PHOTOS = 1000, 10


@dataclass(frozen=True)
class Comparison(Answers):
    """The answers to B phrases beside their truth, from which every score is computed. No answer is a miss."""

    true_xyxy: np.ndarray  # [B, 4] NaN unless the phrase has exactly one target
    targets_xyxy: Ragged  # [B] lists of [4]
    photos: np.ndarray  # [B] any numbers that tell photos apart
    reachable: np.ndarray  # [B] 1 if any anchor would be right, else 0; NaN for a model without anchors

    @classmethod
    def of(cls, answers: Answers, rows: Expressions, photos: np.ndarray, reachable: np.ndarray) -> Self:
        truth: dict[str, Any] = {"true_xyxy": rows.boxes_xyxy, "targets_xyxy": rows.targets_xyxy}
        return cls(**vars(answers), **truth, photos=photos, reachable=reachable)

    @property
    def ious(self) -> np.ndarray:
        return overlaps(self.boxes_xyxy, self.true_xyxy)

    @property
    def is_right(self) -> np.ndarray:
        return hits(self.boxes_xyxy, self.true_xyxy)

    @property
    def accuracy(self) -> float:
        return percent(self.is_right)

    def summary(self) -> dict[str, Any]:
        """Give the scores of all these rows together, in percent. The rows must all be annotated."""
        is_single = self.targets_xyxy.counts == 1
        scores = {"expressions": len(self)} | self.take(is_single)._best_guess_scores()
        return scores if is_single.all() else scores | self._match_scores()

    def _best_guess_scores(self) -> dict[str, Any]:
        """Score the best single guess, on phrases with one target."""
        scores = self.scores[~np.isnan(self.boxes_xyxy[:, 0])]
        return {
            "accuracy": percent_or_none(self.is_right),
            "recall_at_k": percent_or_none(self.reachable),
            "interval_95": interval(self.is_right, self.photos),
            "mean_iou": percent_or_none(self.ious),
            "accuracy_at_75": percent_or_none(self.ious > 0.75),
            "accuracy_at_90": percent_or_none(self.ious > 0.9),
            "mean_score": percent_or_none(scores) if ((scores >= 0) & (scores <= 1)).all() else None,
        }

    def _match_scores(self) -> dict[str, Any]:
        """Score the matches as gRefCOCO does, on phrases with any number of targets."""
        targets, is_found = self.targets_xyxy.counts, self.matches_xyxy.counts > 0
        is_exact = self.is_given & pair_off(self.matches_xyxy, self.targets_xyxy)
        groups = {"none": targets == 0, "one": targets == 1, "several": targets > 1}
        return {
            "precision_at_f1": percent(is_exact),
            "n_accuracy": percent_or_none(is_exact[targets == 0]),
            "t_accuracy": percent_or_none(is_found[targets > 0]),
            "presence_auroc": auroc(self.presence, targets > 0),
            "by_targets": {
                name: {
                    "expressions": int(among.sum()),
                    "precision_at_f1": percent_or_none(is_exact[among]),
                    "found": percent_or_none(is_found[among]),
                }
                for name, among in groups.items()
            },
        }

    def by_split(self, splits: np.ndarray, datasets: np.ndarray) -> dict[str, Any]:
        """Give the summary of each split, with that of each of its data sets."""
        scores = {}
        for split in dict.fromkeys(splits.tolist()):
            names = sorted(set(datasets[splits == split].tolist()))
            by_dataset = {name: self.take((splits == split) & (datasets == name)).summary() for name in names}
            scores[split] = self.take(splits == split).summary() | {"by_dataset": by_dataset}
        return scores


def pair_off(matches_xyxy: Ragged, targets_xyxy: Ragged) -> np.ndarray:
    """Tell for each row whether its matches and targets pair one to one with none left over, which is an F1 of 1.

    Pairs form in the order of their overlap, as in gRefCOCO's evaluation, even where another order would pair more.
    """
    is_paired = matches_xyxy.counts == targets_xyxy.counts
    for count in np.unique(targets_xyxy.counts[is_paired]).tolist():
        rows = np.flatnonzero(is_paired & (targets_xyxy.counts == count))
        matches, targets = (each[rows].values.reshape(len(rows), count, 4) for each in (matches_xyxy, targets_xyxy))
        ious, each_row = overlaps(matches[:, :, None], targets[:, None]), np.arange(len(rows))
        for _ in range(count):
            match, target = np.divmod(ious.reshape(len(rows), -1).argmax(1), count)
            is_paired[rows] &= ious[each_row, match, target] > IOU_THRESHOLD
            ious[each_row, match] = ious[each_row, :, target] = 0
    return is_paired


def auroc(presence: np.ndarray, has_target: np.ndarray) -> float | None:
    """Compute how often a phrase with a target has a higher presence than one without, in percent.

    A tie counts half, and a phrase whose presence is not told loses every comparison.
    """
    if np.isnan(presence).all() or has_target.all() or not has_target.any():
        return None
    positives = np.nan_to_num(presence[has_target], nan=-np.inf)
    negatives = np.sort(np.nan_to_num(presence[~has_target], nan=np.inf))
    below, not_above = negatives.searchsorted(positives, "left"), negatives.searchsorted(positives, "right")
    return percent((below + not_above) / (2 * len(negatives)))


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


def percent_or_none(values: np.ndarray) -> float | None:
    """Give the mean in percent, or None if there are no values or some are not known."""
    return percent(values) if values.size and not np.isnan(values).any() else None


def describe_unchanged(split: str, share: float) -> str:
    """Word the warning that a split's true boxes include uncorrected predictions."""
    return f"{split}: {share:.3g}% of the true boxes are predictions that were left unchanged, which flatters a score."
