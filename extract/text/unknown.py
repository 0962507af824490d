"""Finding the words of a phrase that a run cannot know, such as another language's or typing errors."""

from collections.abc import Iterable, Iterator

import numpy as np

from arca.cache.settings import TextSettings
from arca.cache.tables import Words
from arca.extract.text.languages import NOT_LATIN
from arca.extract.text.vectors import WordSource, is_multilingual

ENDINGS = ("s", "es", "ed", "er", "ers", "est", "ing", "ly", "ish")
SHORTEST_STEM = 3


class UnknownWords:
    """A function that picks out the words that a run was not trained on, and that its word vectors do not know.

    An English embedding table gives nearly any word a vector, by spelling it from pieces. So it counts as knowing only
    the words that are one piece, and their plain inflections.
    """

    def __init__(self, settings: TextSettings, source: WordSource, trained_on: Iterable[str]) -> None:
        self.trained_on = frozenset(["", *trained_on])  # the empty word is padding
        self.is_english = not is_multilingual(settings)
        self.pieces = getattr(source, "pieces", None)

    def __call__(self, words: Words) -> set[str]:
        has_vector = zip(words.words.tolist(), np.count_nonzero(words.vectors, axis=1), strict=True)
        return {word for word, has in has_vector if word not in self.trained_on and not (has and self._is_known(word))}

    def _is_known(self, word: str) -> bool:
        """Tell whether a word's vector, which is not zero, can be trusted to carry its meaning."""
        if not self.is_english or word.isdecimal():
            return True
        if NOT_LATIN.search(word):
            return False
        pieces = self.pieces
        return not pieces or any(each in self.trained_on or len(pieces.of(each)) == 1 for each in _stems(word))


def _stems(word: str) -> Iterator[str]:
    """Yield the word, and each word of which it could be an English inflection."""
    yield word
    for ending in ENDINGS:
        if word.endswith(ending) and len(stem := word.removesuffix(ending)) >= SHORTEST_STEM:
            yield stem
            if ending[0] in "ei":
                yield f"{stem}e"  # grazing
                if stem[-1] == stem[-2]:
                    yield stem[:-1]  # napping
            if stem.endswith("i"):
                yield f"{stem[:-1]}y"  # fluffiest
