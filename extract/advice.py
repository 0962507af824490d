"""Warnings for when the detector does not suit the data. They need no boxes."""

import logging

import numpy as np

from arca.cache import Cache
from arca.cache.tables import subject_mask
from arca.extract.text.spans import WHOLE
from arca.extract.text.tokens import split_words
from arca.extract.text.vocabulary import nouns

logger = logging.getLogger(__name__)

FEW_SUBJECTS = 0.25
CONFIDENT, MANY_PHOTOS = 0.7, 0.5


def advise(cache: Cache) -> None:
    detector = cache.settings.detector
    if (share := subjects_known(cache)) is not None and share < FEW_SUBJECTS:
        logger.warning(
            f"Only {share:.0%} of the phrases' subjects name one of {detector.name}'s classes, so it may not propose "
            "what they refer to. --detector owlv2 needs no classes."
        )
    crowded = np.mean(cache.stored_anchors(cache.photos.ids).objectness.min(1) > CONFIDENT)
    if crowded > MANY_PHOTOS:
        logger.warning(
            f"In {crowded:.0%} of the photos even the last of the {detector.top_k} anchors is a confident detection, "
            "so objects are being left out. Try a larger --top-k."
        )


def subjects_known(cache: Cache) -> float | None:
    """The share of subjects with a word of a class's name. None without classes, or without English subjects."""
    rows, classes = cache.expressions, cache.settings.detector.classes
    if not classes or cache.settings.text.spans == WHOLE or not rows.has_phrase.any():
        return None
    names = set(split_words(" ".join(noun for name in classes for noun in nouns(name))))
    names = {name + ending for name in names if len(name) > 1 for ending in ("", "s", "es")}
    is_name = np.array([word in names for word in cache.words.words.tolist()])
    return float(np.mean((is_name[rows.tokens] & subject_mask(rows.subject_spans, rows.tokens.shape[1])).any(1)))
