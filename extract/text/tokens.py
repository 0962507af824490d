"""Splitting phrases into words, and numbering those."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from arca.cache.tables import PADDING

# Chinese and Japanese leave no spaces, so each of their characters stands alone.
WORD = regex.compile(r"[\p{Han}\p{Hiragana}]|[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}]]+", regex.VERSION1)


class Tokenized(NamedTuple):
    vocabulary: list[str]  # sorted, so the empty word is at `PADDING`
    tokens: np.ndarray  # [B, L]
    phrases: list[tuple[str, ...]]  # the words that were kept
    cut: np.ndarray  # [B] whether the phrase had more than L words


def split_words(text: str) -> list[str]:
    """Letter case, spacing and punctuation make no difference."""
    return WORD.findall(unicodedata.normalize("NFKC", text).lower())


def character_span(text: str, first_word: int, end_word: int) -> tuple[int, int]:
    """Where those words stand in the text as it was given."""
    spans = [match.span() for match in WORD.finditer(text) for _ in split_words(match[0])] or [(0, len(text))]
    return spans[min(first_word, len(spans) - 1)][0], spans[min(end_word, len(spans)) - 1][1]


def tokenize(texts: Sequence[str], limit: int, more_words: Iterable[str] = ()) -> Tokenized:
    whole = [split_words(text) for text in texts]
    phrases = [tuple(words[:limit]) for words in whole]
    vocabulary = sorted({""}.union(more_words, *phrases))
    numbers = {word: number for number, word in enumerate(vocabulary)}
    tokens = [[numbers[word] for word in words] + [PADDING] * (limit - len(words)) for words in phrases]
    cut = [len(words) > limit for words in whole]
    return Tokenized(vocabulary, np.array(tokens, np.int32), phrases, np.array(cut))
