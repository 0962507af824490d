"""Splitting phrases into words, and numbering those."""

import logging
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from arca.cache.errors import ArcaError
from arca.cache.settings import TextSettings
from arca.cache.tables import PADDING, Expressions

logger = logging.getLogger(__name__)

MOST_TOKENS = 2**29  # in a table of all phrases, each padded to the longest

# Chinese and Japanese leave no spaces, so each of their characters stands alone.
WORD = regex.compile(r"[\p{Han}\p{Hiragana}]|[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}]]+", regex.VERSION1)
# Or else a dictionary splits each run of letters in a script without spaces.
LETTERS = regex.compile(r"[\p{L}\p{M}\p{N}]+")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


class Tokenized(NamedTuple):
    """Some phrases as the numbers of their words in a vocabulary."""

    vocabulary: list[str]  # sorted, so the empty word is at `PADDING`
    tokens: np.ndarray  # [B, L]
    phrases: list[tuple[str, ...]]  # the words that were kept


def split_words(text: str, by_dictionary: bool = False) -> list[str]:
    """Split a text into lower-case words. Letter case, spacing and punctuation make no difference.

    `by_dictionary` finds the real words of Chinese, Japanese and Thai: 长颈鹿 is a giraffe, and its characters are not.
    """
    if not by_dictionary:
        return WORD.findall(unicodedata.normalize("NFKC", text).lower())
    from icu4py.breakers import WordBreaker

    runs = LETTERS.findall(_as_in_dictionaries(text))
    return [word for run in runs for word in (WordBreaker(run, "") if UNSPACED.search(run) else [run])]


def _as_in_dictionaries(text: str) -> str:
    """Normalise a text, but keep whole the vowel AM of Thai and Lao, which NFKC takes apart."""
    return (
        unicodedata.normalize("NFKC", text).lower().replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    )


def character_span(text: str, first_word: int, end_word: int, by_dictionary: bool = False) -> tuple[int, int]:
    """Return where a range of words starts and ends in the text as it was given."""
    if by_dictionary:
        spans = [span for match in LETTERS.finditer(text) for span in _dictionary_spans(match[0], match.start())]
    else:
        spans = [match.span() for match in WORD.finditer(text) for _ in split_words(match[0])]
    spans = spans or [(0, len(text))]
    return spans[min(first_word, len(spans) - 1)][0], spans[min(end_word, len(spans)) - 1][1]


def _dictionary_spans(run: str, offset: int) -> Iterator[tuple[int, int]]:
    """Yield the span of each word in a run of letters that begins at `offset`."""
    normal, end = _as_in_dictionaries(run), 0

    def as_given(position: int) -> int:
        """Find a position of `normal` in `run`. Normalising may join characters, or take one apart."""
        if len(normal) == len(run):
            return position
        return bisect_right(range(len(run) + 1), position, key=lambda each: len(_as_in_dictionaries(run[:each]))) - 1

    for word in split_words(run, by_dictionary=True):
        start = normal.index(word, end)
        end = start + len(word)
        yield offset + as_given(start), offset + max(as_given(end), as_given(start) + 1)


def tokenize(
    texts: Sequence[str], limit: int, more_words: Iterable[str] = (), by_dictionary: bool = False
) -> Tokenized:
    """Number the first `limit` words of each text, or all of them for 0."""
    phrases = [tuple(split_words(text, by_dictionary)[: limit or None]) for text in texts]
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


def count_cut(rows: Expressions, limit: int, settings: TextSettings) -> int:
    """Count the phrases that have more than `limit` words. A limit of 0 cuts none."""
    if not limit:
        return 0
    may_be_longer = rows.tokens[:, min(limit, rows.tokens.shape[1]) - 1] != PADDING
    return sum(len(split_words(text, settings.by_dictionary)) > limit for text in rows.texts[may_be_longer].tolist())


def warn_of_cuts(rows: Expressions, limit: int, settings: TextSettings, reader: object) -> None:
    """Warn if `reader`, which is a cache or a run, reads only the start of some phrases."""
    if cut := count_cut(rows, limit, settings):
        logger.warning(
            f"{cut:,} of {len(rows):,} phrases are cut, as {reader} reads only their first {limit} words. "
            "A fit on a cache with --max-words 0 reads them whole; fine-tuning has the setting max_words."
        )
