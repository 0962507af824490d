"""Laying out a batch's tokens without padding, which is two thirds of a [B, L] grid. Masks are [B, L]."""

from collections import deque

import numpy as np

STEP_MULTIPLE, TOKEN_MULTIPLE, WORD_MULTIPLE = 8, 16, 64
EMPTY = -1


def pack(mask: np.ndarray, round_steps: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Lay out the `slots` and `step_sizes` of `Phrases`.

    The CPU backend builds new kernels for each size that it meets. So a little padding is kept, to round up T or, where
    the LSTM is most of the work, each of its steps.
    """
    longest_first = np.argsort(-mask.sum(1), kind="stable")
    kept = mask[longest_first]
    if round_steps:
        kept = np.arange(len(kept))[:, None] < kept.sum(0) + -kept.sum(0) % STEP_MULTIPLE
    kept.flat[np.flatnonzero(~kept)[: -kept.sum() % TOKEN_MULTIPLE]] = True
    steps, rows = np.nonzero(kept.T)
    return longest_first[rows] * mask.shape[1] + steps, kept.sum(0)


def share_rows(mask: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay out the fields of `SharedRows`. A row takes the longest phrase left, then the shortest that fit."""
    width = mask.shape[1]
    phrases, steps = np.divmod(slots, width)
    lengths = np.bincount(phrases)
    waiting, starts, position = deque(np.argsort(lengths, kind="stable").tolist()), np.zeros_like(lengths), 0
    while waiting:
        if lengths[waiting[0]] <= (room := -position % width):
            phrase = waiting.popleft()
        else:
            phrase, position = waiting.pop(), position + room
        starts[phrase], position = position, position + int(lengths[phrase])
    positions, phrase_ids = starts[phrases] + steps, np.full((-(-position // width), width), EMPTY)
    phrase_ids.flat[positions] = np.where(mask.flat[slots], phrases, EMPTY)
    return positions, phrase_ids
