"""A stand-in for accuracy that needs no box."""

import math
from dataclasses import replace

import numpy as np

from arca.cache import Cache
from arca.cache.tables import Expressions
from arca.train.data.examples import Examples, in_batches
from arca.train.made_phrases import speaker_for
from arca.train.model.interface import Head, ground
from arca.train.recipes import RECIPES

# Every trial is asked the same phrases, whatever it made for itself.
ASKING = RECIPES["default"].changed({"made_phrases": 16, "matches": False})
PHOTOS_AT_ONCE, MOST_PHOTOS = 64, 512


def proxy_score(head: Head, retrieval: float, cache: Cache, rows: Expressions, examples: Examples) -> float:
    """Give the geometric mean, in percent, of retrieval and of how well the head answers made phrases on these photos.

    Retrieval tells whether real phrases are understood, but not whether the right thing is chosen within a photo.
    Made phrases tell only the second. A detector without classes has none, which leaves retrieval alone.
    """
    anchors = cache.stored_anchors(examples.photo_ids)
    speaker = speaker_for(cache, rows, anchors, ASKING)
    if not speaker:
        return retrieval
    random, right = np.random.default_rng(0), []
    for photos in in_batches(np.arange(min(len(anchors), MOST_PHOTOS)), PHOTOS_AT_ONCE):
        made, photo_of_row = speaker.speak(photos, random), photos.repeat(speaker.per_photo)
        asked = replace(examples, tokens=made.tokens, subject_spans=made.subject_spans, photos=photo_of_row)
        is_chosen = (ground(head, asked).boxes_xyxy[:, None] == anchors.boxes_xyxy[photo_of_row]).all(2)
        right.append((made.fits * is_chosen).max(1))
    return round(math.sqrt(retrieval * 100 * np.concatenate(right).mean()), 2)
