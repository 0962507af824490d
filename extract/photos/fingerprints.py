"""Telling near-duplicates: copies of a photo that were saved again, resized, brightened, turned or mirrored."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from arca.cache.settings import Examples
from arca.cache.tables import FINGERPRINT_SIDE, Photos

THUMBNAIL_SIDE = 32
SIMILAR = 0.95  # the least cosine between the fingerprints of near-duplicates
# A fixed camera makes all of its photos similar. Among many such, only one that is all but the same counts.
MANY, ALL_BUT_SAME = 4, 0.9995
PAIRS_AT_ONCE = 2**22

FREQUENCIES = np.arange(FINGERPRINT_SIDE)
COSINES = np.cos(np.pi * FREQUENCIES[:, None] * (np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE)
MIRRORED = (-1) ** FREQUENCIES  # what mirroring does to each frequency


def fingerprint(photo: Image.Image) -> np.ndarray:
    """Return a [12, 12] perceptual hash: the lowest frequencies of the grey photo's cosine transform.

    Each is weighted by its frequency, or else the few lowest would make all landscapes alike. The mean brightness so
    drops out, and a 1 in its place marks the fingerprint as known.
    """
    grey = np.asarray(photo.convert("L").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR))
    weighted = COSINES @ grey @ COSINES.T * np.hypot(FREQUENCIES[:, None], FREQUENCIES)
    rounded = (127 * weighted / max(np.abs(weighted).max(), 1)).round().astype(np.int8)
    rounded[0, 0] = 1
    return rounded


def are_known(fingerprints: np.ndarray) -> np.ndarray:
    """Tell which of [P, 12, 12] fingerprints were computed. Those of older caches are zeros."""
    return fingerprints[:, 0, 0] != 0


def find_copies(
    photos: Photos, other_ids: Iterable[str], other_fingerprints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: the photos that are among the others, and those of the rest with a near-duplicate there."""
    ids = set(other_ids)
    is_same = np.array([photo_id in ids for photo_id in photos.ids.tolist()], bool)
    return is_same, have_near_duplicates(photos.fingerprints, other_fingerprints) & ~is_same


def with_examples(ids: Sequence[str], fingerprints: np.ndarray, examples: Examples) -> tuple[list[str], np.ndarray]:
    """Add the photos that a detector was learned from to some others' ids and fingerprints, each once."""
    known = set(ids)
    more = [each for each in examples.photos if each.id not in known]
    values = np.frombuffer(bytes.fromhex("".join(each.fingerprint for each in more)), np.int8)
    added = values.reshape(-1, FINGERPRINT_SIDE, FINGERPRINT_SIDE)
    return [*ids, *(each.id for each in more)], np.concatenate([fingerprints, added])


def have_near_duplicates(fingerprints: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Tell whether each of [P, 12, 12] fingerprints has a near-duplicate among the others."""
    ours, theirs = _unit_length(fingerprints), _unit_length(others)
    # Turning and mirroring leave the magnitudes as they are, so one product finds the few pairs worth comparing.
    our_magnitudes, their_magnitudes = _magnitudes(ours), _magnitudes(theirs)
    found, step = np.zeros(len(ours), bool), max(1, PAIRS_AT_ONCE // max(1, len(theirs)))
    for start in range(0, len(ours), step):
        may_match = our_magnitudes[start : start + step] @ their_magnitudes.T >= SIMILAR
        for row in np.flatnonzero(may_match.any(1)).tolist():
            cosines = np.tensordot(theirs[may_match[row]], _orientations(ours[start + row]), ([1, 2], [1, 2]))
            is_one_of_many = (cosines.max(1) >= SIMILAR).sum() >= MANY
            found[start + row] = cosines.max() >= (ALL_BUT_SAME if is_one_of_many else SIMILAR)
    return found


def _unit_length(fingerprints: np.ndarray) -> np.ndarray:
    values = fingerprints.astype(np.float32)
    values[:, 0, 0] = 0
    return values / np.linalg.norm(values, axis=(1, 2), keepdims=True).clip(min=1)


def _magnitudes(fingerprints: np.ndarray) -> np.ndarray:
    """Reduce fingerprints to vectors that turning and mirroring the photo leave unchanged."""
    return np.hypot(fingerprints, fingerprints.mT).reshape(-1, FINGERPRINT_SIDE**2) / 2**0.5


def _orientations(fingerprint: np.ndarray) -> np.ndarray:
    """Return the [8, 12, 12] fingerprints of a photo that is turned and mirrored in every way."""
    signs = np.array([np.outer(MIRRORED**down, MIRRORED**across) for down in (0, 1) for across in (0, 1)], np.float32)
    return np.concatenate([signs * fingerprint, signs * fingerprint.T])
