"""What people type that tells nothing of the target: articles, polite requests, stray words and typing errors."""

from collections.abc import Mapping

import numpy as np

from arca.cache.settings import FeatureSettings
from arca.cache.tables import PADDING
from arca.extract.text import vocabulary
from arca.train.made_phrases import wordings
from arca.train.made_phrases.claims import NOTHING
from arca.train.made_phrases.phrasebook import Phrasebook, join, only, sometimes

REQUEST_SHARE, FILLER_SHARE = 0.08, 0.25  # of the phrases
REQUEST_BATCHES = 0.3  # Requests gather in this share of the batches, as the LSTM waits for a batch's longest phrase.
TYPO_SHARE = 0.03  # of the words that have misspellings
REQUEST_PARTS = (0.4, 0.5, 0.7, 1)  # the share of requests that have each of `wordings.REQUEST`
# The entries of the phrasebook. The request's other parts follow.
PARTICLE, ARTICLE, LINK, AND, JOINER, CLOSING, REQUEST = range(7)


class Chatter:
    """Draws words to spare for a batch of phrases. They teach the head to read past what it does not need."""

    def __init__(self, settings: FeatureSettings, numbers: Mapping[str, int]) -> None:
        # A request that is cut short could lose all that it asks for.
        self.request_share = 0 if settings.text.max_tokens else REQUEST_SHARE
        particles = vocabulary.PARTICLES if settings.text.word_vectors == "encoder" else ()
        entries = (
            wordings.ARTICLES,
            wordings.LINKS,
            wordings.AND,
            wordings.JOINERS,
            wordings.CLOSINGS,
            *wordings.REQUEST,
        )
        self.phrasebook = Phrasebook([particles, *map(wordings.choices, entries)], numbers)
        self.can_join = bool(self.phrasebook.is_sayable[JOINER])
        self.fillers = np.array([numbers.get(word, PADDING) for word in vocabulary.FILLERS.split()])
        self.typos = np.arange(len(numbers))[:, None].repeat(vocabulary.TYPOS_PER_WORD, 1)
        for word in vocabulary.mistyped_words(settings.detector.classes) & numbers.keys():
            typos = [numbers.get(typo, numbers[word]) for typo in vocabulary.typos(word)]
            self.typos[numbers[word]] = np.resize(typos, vocabulary.TYPOS_PER_WORD)

    def article(self, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self._draw(ARTICLE, shares, random)

    def link(self, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self._draw(LINK, shares, random)

    def particle(self, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self._draw(PARTICLE, shares, random)

    def joiner(self, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self._draw(JOINER, shares, random)

    def and_between(
        self, first: np.ndarray, second: np.ndarray, share: float, random: np.random.Generator
    ) -> np.ndarray:
        """Draw the "and" of "black and white dog", which teaches that not every "and" brings a second thing."""
        return self._draw(AND, share * ((first != PADDING).any(1) & (second != PADDING).any(1)), random)

    def surround(
        self, subject: np.ndarray, rest: np.ndarray, more: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Join [B, L] subjects to the rest of their phrases and to what `more` follows, with chatter.

        Returns the tokens, and [B, 3] where the subject begins, where it ends, and where `more` begins.
        """
        count = len(subject)
        has_requests = random.random() < REQUEST_BATCHES
        is_request = sometimes(has_requests * self.request_share / REQUEST_BATCHES, count, random)
        request = [self._draw(REQUEST + part, share * is_request, random) for part, share in enumerate(REQUEST_PARTS)]
        aside, filler = self._fillers(8, 0.5 * is_request, random), self._fillers(2, np.full(count, 0.75), random)
        place = np.where(sometimes(FILLER_SHARE, count, random), random.integers(3, size=count), NOTHING)
        opening = join(request[0], aside, *request[1:], only(place == 0, filler))
        closing = join(only(place == 2, filler), self._draw(CLOSING, 0.4 * is_request, random))
        rest = join(only(place == 1, filler), rest)
        tokens = join(opening, subject, rest, more, closing)
        is_mistyped = random.random(tokens.shape) < TYPO_SHARE
        variants = random.integers(vocabulary.TYPOS_PER_WORD, size=is_mistyped.sum())
        tokens[is_mistyped] = self.typos[tokens[is_mistyped], variants]
        lengths = np.stack([(part != PADDING).sum(1) for part in (opening, subject, rest)], 1)
        return tokens, lengths.cumsum(1)

    def _draw(self, entry: int, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw [B, L] tokens of an entry, which each phrase has with its own probability."""
        return self.phrasebook.draw(np.where(sometimes(shares, len(shares), random), entry, NOTHING), random).before

    def _fillers(self, most: int, shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
        shape = len(shares), most
        return np.where(random.random(shape) < shares[:, None], random.choice(self.fillers, shape), PADDING)
