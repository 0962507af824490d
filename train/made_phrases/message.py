"""What made phrases are to say, before they have words."""

from typing import NamedTuple

import numpy as np

from arca.train.made_phrases.claims import NOTHING

# How many things a phrase means. The numbers from 1 to MOST_COUNTED stand for themselves.
ALL, MOST_COUNTED = 0, 4


class Message(NamedTuple):
    """The content of B phrases."""

    classes: np.ndarray  # [B] the target's, or NOTHING for a pronoun
    counts: np.ndarray  # [B] how many things are meant, or ALL
    learned: np.ndarray  # [B] one of the user's words, or NOTHING
    main: np.ndarray  # [B] a column of `Claims`, or NOTHING
    extra: np.ndarray  # [B] another, which is neither negated nor a relation
    landmark_classes: np.ndarray  # [B] NOTHING unless the main claim is a relation
    of_landmark: np.ndarray  # [B] a claim like `extra`
    second: np.ndarray  # [B] the row whose phrase follows this one's after "and", or NOTHING

    def without_claims(self, rows: np.ndarray) -> Message:
        """Leave only the class, in the singular, in the rows that this [B] mask marks."""
        claims = (np.where(rows, NOTHING, column) for column in self[2:])
        return Message(self.classes, np.where(rows, 1, self.counts), *claims)
