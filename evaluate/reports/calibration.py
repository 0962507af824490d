"""Whether a score can be taken for a probability: of the boxes that score 0.8, four in five should be right."""

from typing import NamedTuple, Self

import numpy as np

BINS = 10


class Calibration(NamedTuple):
    """The best guesses in bins of equal width by their score. Empty bins are left out, and shares are in percent."""

    centres: np.ndarray
    counts: np.ndarray
    scores: np.ndarray  # the mean in each bin
    accuracies: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_right: np.ndarray) -> Self:
        bins, bin_of_row, counts = np.unique(
            (scores * BINS).astype(int).clip(max=BINS - 1), return_inverse=True, return_counts=True
        )
        means = (100 * np.bincount(bin_of_row, values) / counts for values in (scores, is_right))
        return cls(100 * (bins + 0.5) / BINS, counts, *means)

    @property
    def mean_score(self) -> float:
        return np.average(self.scores, weights=self.counts)

    @property
    def accuracy(self) -> float:
        return np.average(self.accuracies, weights=self.counts)

    @property
    def error(self) -> float:
        """The expected calibration error, which is the mean gap between score and accuracy within a bin."""
        return np.average(np.abs(self.scores - self.accuracies), weights=self.counts)
