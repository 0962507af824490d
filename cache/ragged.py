"""A column in which each row has any number of values, such as the boxes of a phrase with several targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """A list for each row, laid end to end, so that one long list does not widen the others.

    Indexing selects rows, as it does in any other column.
    """

    counts: np.ndarray  # [rows] int32
    values: np.ndarray  # [sum of counts, ...]

    @classmethod
    def without_boxes(cls, rows: int) -> Self:
        return cls(np.zeros(rows, np.int32), np.zeros((0, 4), np.float32))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.counts for part in parts]), np.concatenate([part.values for part in parts]))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        counts, starts = self.counts[rows], self.starts[rows]
        shifts = starts - (counts.cumsum() - counts)
        return type(self)(counts, self.values[shifts.repeat(counts) + np.arange(counts.sum())])

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes + self.values.nbytes

    @property
    def starts(self) -> np.ndarray:
        """Where each row's values begin."""
        return self.counts.cumsum() - self.counts

    @property
    def owners(self) -> np.ndarray:
        """The row to which each value belongs."""
        return np.arange(len(self)).repeat(self.counts)

    def lists(self) -> list[np.ndarray]:
        """Return each row's values as an array of its own."""
        spans = zip(self.starts.tolist(), self.counts.tolist(), strict=True)
        return [self.values[start : start + count] for start, count in spans]
