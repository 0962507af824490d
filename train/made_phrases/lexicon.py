"""Learning the user's own words, such as "woman" or "striped", so that made phrases can use them truthfully.

A head that is partly trained guesses which anchor each train phrase means. Within each class, ridge regression then
predicts from the anchor's features whether a word is in the phrase. A word is kept if that works on objects left out.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from arca.cache.tables import distinct, subject_mask
from arca.train.made_phrases.claims import NOTHING, draw

FEWEST_USES, MOST_WORDS = 6, 96
MOST_BYTES = 2**28  # of the truths. A very large collection keeps fewer words
LEAST_Z_SCORE = 3.2  # of the correlation between a word's use and its prediction
RIDGE = 3.0  # times the number of features, which are standardised
PLAINLY = 0.5  # the least truth at which a word is said
LEVELS = 255  # truths are kept in bytes
TRUST = 1.5  # the power to which a listener raises a word's truth
PLACES = ("{}", "{} _", "_ {}")  # a word stands as the noun, before it or after it


class GroundedPhrases(NamedTuple):
    """B phrases, with the objects that a head takes them to mean."""

    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    objects: np.ndarray  # [B] equal for phrases that mean the same anchor of the same photo
    classes: np.ndarray  # [B]
    features: np.ndarray  # [B, C]


class LearnedWord(NamedTuple):
    """A linear classifier for one word, among the things of one class."""

    wording: str
    class_number: int
    share: float  # of the class's objects that it is said of
    z_score: float
    weights: np.ndarray  # [C + 1] the last is the bias. They give the log of its truth, which is 0 for a typical use


class Lexicon(NamedTuple):
    """The W learned words, and how true each is of every anchor of a fit's P photos."""

    wordings: list[str]
    shares: np.ndarray  # [W]
    truths: np.ndarray  # [P, W, K] from 0 to LEVELS

    @classmethod
    def of(cls, words: list[LearnedWord], classes: np.ndarray, features: Iterable[np.ndarray]) -> Self:
        """Apply the classifiers to anchors with these [P, K] classes, whose features come in batches of photos."""
        words = words[: max(1, MOST_BYTES // classes.size)]
        wordings, numbers, shares, _, weights = map(np.array, zip(*words, strict=True))
        truths, start = np.empty((len(classes), len(words), classes.shape[1]), np.uint8), 0
        for batch in features:
            photos = slice(start, start := start + len(batch))
            log_truths = (weights[:, :-1] @ batch.mT + weights[:, -1:]).clip(max=0)
            truths[photos] = LEVELS * np.exp(log_truths) * (classes[photos, None] == numbers[:, None])
        return cls(wordings.tolist(), shares, truths)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Give the fields as a checkpoint holds them. Words are spelt out, as a cache may number them anew."""
        return self._asdict() | {"wordings": np.array(list("\n".join(self.wordings).encode()), np.uint8)}

    @classmethod
    def from_arrays(cls, wordings: np.ndarray, shares: np.ndarray, truths: np.ndarray) -> Self:
        return cls(wordings.tobytes().decode().splitlines(), shares, truths)

    def draw(self, photos: np.ndarray, anchors: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw [B] a word that is plainly true of each anchor, or NOTHING if there is none."""
        if not self.wordings:
            return np.full(len(photos), NOTHING)
        truths = self.truths[photos, :, anchors] / LEVELS
        return draw(truths * (truths > PLAINLY) * np.sqrt(self.shares), 1, random)[:, 0]

    def truth(self, photos: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Give [B, K] how true each word is of each anchor of its photo."""
        return self.truths[photos, words] / np.float32(LEVELS)

    def evidence(self, photos: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Give the log-likelihood [B, K] that each word is said of each anchor of its photo; 0 for NOTHING."""
        evidence, is_said = np.zeros((len(words), self.truths.shape[2])), words != NOTHING
        evidence[is_said] = TRUST * np.log((self.truths[photos[is_said], words[is_said]] + 1.0) / LEVELS)
        return evidence


def learn_words(phrases: GroundedPhrases, words: np.ndarray, is_learnable: np.ndarray) -> list[LearnedWord]:
    """Learn those of the [V] words that are learnable and can be told from the features, the surest first."""
    learned = []
    for number in np.unique(phrases.classes).tolist():
        own = GroundedPhrases(*(column[phrases.classes == number] for column in phrases))
        # An object counts once. Its phrases share words, so each would vouch for the others when left out.
        first_rows, objects = distinct(own.objects)
        uses = np.unique(objects[:, None] * len(words) + own.tokens)
        counts = np.bincount(uses % len(words), minlength=len(words))
        candidates = np.flatnonzero(is_learnable & (counts >= FEWEST_USES) & (counts <= len(first_rows) - FEWEST_USES))
        if not candidates.size:
            continue
        is_used = np.isin(np.arange(len(first_rows))[:, None] * len(words) + candidates, uses)
        fitted = _fit(own.features[first_rows], is_used)
        for token, share, (z_score, weights) in zip(candidates, is_used.mean(0), fitted, strict=True):
            if z_score > LEAST_Z_SCORE:
                wording = PLACES[_usual_place(own, int(token))].format(words[token])
                learned.append(LearnedWord(wording, number, share, z_score, weights))
    return sorted(learned, key=lambda word: -word.z_score)[:MOST_WORDS]


def _usual_place(phrases: GroundedPhrases, token: int) -> int:
    """Find which of `PLACES` a word mostly has. The last word of a subject is its noun."""
    length = phrases.tokens.shape[1]
    is_noun = np.arange(length) == phrases.subject_spans[:, 1:] - 1
    places = np.select([is_noun, subject_mask(phrases.subject_spans, length)], [0, 1], 2)
    return int(np.bincount(places[phrases.tokens == token]).argmax())


def _fit(features: np.ndarray, is_used: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Give each of [B, W] words a z-score and the weights of its log-truth, both from predictions on rows left out."""
    mean, spread = features.mean(0), features.std(0) + 1e-2
    x, y = (features - mean) / spread, is_used - is_used.mean(0)
    solved = np.linalg.solve(x.T @ x + RIDGE * x.shape[1] * np.eye(x.shape[1]), x.T)
    weights, leverage = solved @ y, (x * solved.T).sum(1, keepdims=True)
    left_out = (x @ weights - leverage * y) / (1 - leverage)  # ridge regression has this closed form
    for scores, used, direction in zip(left_out.T, is_used.T, weights.T / spread, strict=True):
        with_it, without = scores[used].mean(), scores[~used].mean()
        z_score = (with_it - without) * np.sqrt(len(used) * used.var() / (scores.var() + 1e-12))
        # For two Gaussians of equal variance, this is the slope of the log-odds.
        slope = (with_it - without) / ((scores - np.where(used, with_it, without)).var() + 1e-6)
        bias = -mean @ direction - np.median(scores[used])
        yield z_score, (slope * np.append(direction, bias)).astype(np.float32)
