"""Splitting phrases into words, and numbering those."""

import logging
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from arca.cache.errors import ArcaError
from arca.cache.tables import PADDING, Expressions

logger = logging.getLogger(__name__)

MOST_TOKENS = 2**29  # in a table of all phrases, each padded to the longest

# Chinese and Japanese leave no spaces, so each of their characters stands alone.
WORD = regex.compile(r"[\p{Han}\p{Hiragana}]|[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}]]+", regex.VERSION1)


class Tokenized(NamedTuple):
    """Some phrases as the numbers of their words in a vocabulary."""

    vocabulary: list[str]  # sorted, so the empty word is at `PADDING`
    tokens: np.ndarray  # [B, L]
    phrases: list[tuple[str, ...]]  # the words that were kept


def split_words(text: str) -> list[str]:
    """Split a text into lower-case words. Letter case, spacing and punctuation make no difference."""
    return WORD.findall(unicodedata.normalize("NFKC", text).lower())


def character_span(text: str, first_word: int, end_word: int) -> tuple[int, int]:
    """Return where a range of words starts and ends in the text as it was given."""
    spans = [match.span() for match in WORD.finditer(text) for _ in split_words(match[0])] or [(0, len(text))]
    return spans[min(first_word, len(spans) - 1)][0], spans[min(end_word, len(spans)) - 1][1]


def tokenize(texts: Sequence[str], limit: int, more_words: Iterable[str] = ()) -> Tokenized:
    """Number the first `limit` words of each text, or all of them for 0."""
    phrases = [tuple(split_words(text)[: limit or None]) for text in texts]
    longest = max(phrases, key=len)
    width = limit or max(1, len(longest))
    if len(phrases) * width > MOST_TOKENS:
        raise ArcaError(
            f"{len(phrases):,} phrases do not fit in one table with a phrase of {len(longest):,} words, which begins "
            f"'{' '.join(longest[:8])}'. Shorten or remove the longest."
        )
    vocabulary = sorted({""}.union(more_words, *phrases))
    numbers = {word: number for number, word in enumerate(vocabulary)}
    tokens = np.full((len(phrases), width), PADDING, np.int32)
    is_word = np.arange(width) < np.array(list(map(len, phrases)))[:, None]
    tokens[is_word] = [numbers[word] for words in phrases for word in words]
    return Tokenized(vocabulary, tokens, phrases)


def count_cut(rows: Expressions, limit: int) -> int:
    """Count the phrases that have more than `limit` words. A limit of 0 cuts none."""
    if not limit:
        return 0
    may_be_longer = rows.tokens[:, min(limit, rows.tokens.shape[1]) - 1] != PADDING
    return sum(len(split_words(text)) > limit for text in rows.texts[may_be_longer].tolist())


def warn_of_cuts(rows: Expressions, limit: int, reader: object) -> None:
    """Warn if `reader`, which is a cache or a run, reads only the start of some phrases."""
    if cut := count_cut(rows, limit):
        logger.warning(
            f"{cut:,} of {len(rows):,} phrases are cut, as {reader} reads only their first {limit} words. "
            "A fit on a cache with --max-words 0 reads them whole; fine-tuning has the setting max_words."
        )
