"""Wordings as a table of tokens, from which a whole batch of phrases is drawn and joined at once."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from arca.cache.tables import PADDING


class Pieces(NamedTuple):
    """A piece of each of B phrases, as tokens that are padded on the right."""

    before: np.ndarray  # [B, L] what stands before the noun
    after: np.ndarray  # [B, L]
    has_noun: np.ndarray  # [B] false for "blue shirt", which stands in place of one


class Phrasebook:
    """Numbered entries, each a list of wordings to choose from. Entry -1 says nothing."""

    def __init__(self, entries: Iterable[Iterable[str]], numbers: Mapping[str, int]) -> None:
        """Wordings with a word that `numbers` lacks are left out, and `is_sayable` tells which entries have any."""
        rows: list[tuple[list[int], list[int], bool]] = []
        starts, number_of = [], numbers.__getitem__
        for wordings in [*entries, []]:
            starts.append(len(rows))
            for before, noun, after in (wording.partition("_") for wording in wordings):
                with suppress(KeyError):
                    rows.append(([*map(number_of, before.split())], [*map(number_of, after.split())], bool(noun)))
        self._counts = np.diff([*starts, len(rows)])
        self.is_sayable = self._counts[:-1] > 0
        self._starts = np.where(self._counts > 0, starts, len(rows))
        before_tokens, after_tokens, has_noun = zip(*rows, ([], [], True), strict=True)
        self._pieces = Pieces(_table(before_tokens), _table(after_tokens), np.array(has_noun))

    def draw(self, entries: np.ndarray, random: np.random.Generator) -> Pieces:
        """Choose a wording of each of [B] entries."""
        rows = self._starts[entries] + (random.random(len(entries)) * self._counts[entries]).astype(int)
        return Pieces(*(column[rows] for column in self._pieces))


def join(*parts: np.ndarray) -> np.ndarray:
    """Concatenate [B, L] tokens row by row, without the padding between them."""
    tokens = np.concatenate(parts, 1)
    is_word = tokens != PADDING
    lengths = is_word.sum(1, keepdims=True)
    joined = np.full((len(tokens), max(1, lengths.max())), PADDING, np.int32)
    joined[np.arange(joined.shape[1]) < lengths] = tokens[is_word]
    return joined


def only(is_said: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Keep the [B, L] tokens of the rows in which they are said."""
    return np.where(is_said[:, None], tokens, PADDING)


def sometimes(share: float | np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw [count] booleans, each true with this probability."""
    return random.random(count) < share


def _table(phrases: Sequence[list[int]]) -> np.ndarray:
    lengths = np.array([*map(len, phrases)])
    table = np.full((len(phrases), max(1, lengths.max())), PADDING, np.int32)
    table[np.arange(table.shape[1]) < lengths[:, None]] = [*chain.from_iterable(phrases)]
    return table
