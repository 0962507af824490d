"""Working out by rule what made phrases mean, which is what the head is taught."""

import math

import numpy as np

from arca.extract.fuzzy import above
from arca.train.made_phrases.claims import DOUBT, EVIDENCE_STEP, NOTHING, Claims, Descriptions
from arca.train.made_phrases.lexicon import Lexicon
from arca.train.made_phrases.message import Message

# A claim holds from this truth on. People say "the red car" of cars that our measure finds barely red.
ENOUGH_TRUTH, SOFTNESS = 0.1, 0.6
MISHEARD = 0.1  # the chance that a claim holds although we find it false
WORD_POWER = 0.5  # softens a learned word's truth, which is less sure than a claim's


class Listener:
    """Hears messages about the P photos of a batch. Each photo has as many of the B messages, in order."""

    def __init__(
        self, claims: Claims, lexicon: Lexicon, described: Descriptions, photos: np.ndarray, classes: np.ndarray
    ) -> None:
        """`photos` are the batch's rows in the lexicon, and `classes` [P, K] are those of their anchors."""
        self.claims, self.lexicon, self.described, self.photos, self.classes = (
            claims,
            lexicon,
            described,
            photos,
            classes,
        )

    def fits(self, message: Message) -> np.ndarray:
        """Give [B, K] whom each message may mean in its own photo: the prior, times the evidence of its words."""
        own_photo = self._own_photo(message)
        scores = self.described.log_prior[own_photo] + self.lexicon.evidence(self.photos[own_photo], message.learned)
        for columns in (message.main, message.extra):
            scores += EVIDENCE_STEP * self.described.evidence[own_photo, columns]
        is_named = _is_named(message.classes[:, None], self.classes[own_photo])
        fits = np.exp(scores) * (is_named + DOUBT)
        fits = (is_named.any(1, keepdims=True) * fits / fits.sum(1, keepdims=True)).astype(np.float32)
        return np.where(message.second[:, None] == NOTHING, fits, (fits + fits[message.second]) / 2)

    def holds(self, message: Message) -> np.ndarray:
        """Give [B, P, K] how true each message is of every anchor in the batch.

        Most other photos lack its class. Those that have it mostly make it false in one fact.
        """
        is_named = _is_named(message.classes[:, None, None], self.classes)
        holds, is_there = is_named.astype(np.float32), is_named.any(2)
        for columns in (message.main, message.extra):  # Only an absolute claim can be false of what is named.
            rows, photos = np.nonzero(is_there & self.claims.is_absolute[columns, None])
            holds[rows, photos] *= self._claim_holds(columns[rows], message.landmark_classes[rows], photos)
        rows, photos = np.nonzero(is_there & (message.learned[:, None] != NOTHING))
        holds[rows, photos] *= self.lexicon.truth(self.photos[photos], message.learned[rows]) ** WORD_POWER
        return holds

    def _claim_holds(self, columns: np.ndarray, landmark_classes: np.ndarray, photos: np.ndarray) -> np.ndarray:
        """Give [B, K] each claim's truth in one photo. A relation may hold to any thing of its landmark's class."""
        evidence, landmarks = self.described.evidence, self.claims.landmarks[columns]
        steps, is_relation = evidence[photos, columns], landmarks != NOTHING
        steps[is_relation] = np.iinfo(steps.dtype).max
        rows, candidates = np.nonzero(is_relation[:, None] & (self.classes[photos] == landmark_classes[:, None]))
        to_each = evidence[photos[rows], (columns - landmarks)[rows] + candidates]
        with_landmark, firsts = np.unique(rows, return_index=True)
        steps[with_landmark] = np.minimum.reduceat(to_each, firsts)  # the truest of each claim's candidates
        log_truths = steps * (EVIDENCE_STEP / self.claims.trust[columns, None])
        return MISHEARD + (1 - MISHEARD) * above(log_truths, math.log(ENOUGH_TRUTH), SOFTNESS)

    def _own_photo(self, message: Message) -> np.ndarray:
        return np.arange(len(self.photos)).repeat(len(message.classes) // len(self.photos))


def _is_named(named: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return (named == NOTHING) | (named == classes)
