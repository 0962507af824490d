"""Working out by rule what made phrases mean, which is what the head is taught."""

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
        rows, photos, anchors = np.nonzero(is_named)
        truths = self._claim_holds(message.main[rows], message.landmark_classes[rows], photos, anchors)
        truths *= self._claim_holds(message.extra[rows], message.landmark_classes[rows], photos, anchors)
        truths *= self.lexicon.truth(self.photos[photos], message.learned[rows], anchors) ** WORD_POWER
        holds = np.zeros(is_named.shape, np.float32)
        holds[is_named] = truths
        return holds

    def _claim_holds(
        self, columns: np.ndarray, landmark_classes: np.ndarray, photos: np.ndarray, anchors: np.ndarray
    ) -> np.ndarray:
        """Give the truth of each claim about one anchor. A relation may hold to any thing of its landmark's class."""
        evidence, landmarks = self.described.evidence, self.claims.landmarks[columns]
        steps = evidence[photos, columns, anchors]
        related = np.flatnonzero(landmarks != NOTHING)
        to_each = (columns - landmarks)[related, None] + np.arange(self.classes.shape[1])
        is_landmark = self.classes[photos[related]] == landmark_classes[related, None]
        steps[related] = evidence[photos[related, None], to_each, anchors[related, None]].min(
            1, where=is_landmark, initial=np.iinfo(steps.dtype).max
        )
        truths = above(
            np.float32(EVIDENCE_STEP) * steps / self.claims.trust[columns], float(np.log(ENOUGH_TRUTH)), SOFTNESS
        )
        return np.where(self.claims.is_absolute[columns], MISHEARD + (1 - MISHEARD) * truths, 1)

    def _own_photo(self, message: Message) -> np.ndarray:
        return np.arange(len(self.photos)).repeat(len(message.classes) // len(self.photos))


def _is_named(named: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return (named == NOTHING) | (named == classes)
