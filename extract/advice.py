"""Warnings at the end of an extraction, when the detector does not seem to suit the data."""

import logging

import numpy as np

from arca.cache.boxes import covered
from arca.cache.errors import listing
from arca.cache.reader import Cache
from arca.cache.settings import ExampleDetectorSettings, Examples
from arca.cache.tables import TRAIN, Anchors, Expressions, subject_mask
from arca.extract.text.spans import WHOLE
from arca.extract.text.tokens import split_words
from arca.extract.text.vocabulary import PLACEHOLDER, nouns

logger = logging.getLogger(__name__)

SAMPLE = 5000  # rows, which are enough to judge by
DETECTED, CONFIDENT = 0.5, 0.7  # objectnesses
FEW, MOST = 0.25, 0.5  # shares of the rows or the photos
GUIDE = "docs/own-objects.md"


def advise(cache: Cache) -> None:
    """Warn if the detector does not see what the phrases name, if K is too small, or if examples spoil a score."""
    detector = cache.settings.detector
    readable = np.flatnonzero(cache.expressions.is_readable)
    rows = cache.expressions.take(readable[:: 1 + len(readable) // SAMPLE])
    photos, photo_of_row = cache.photos_of(rows)
    anchors = cache.stored_anchors(photos.ids)
    if signs := _signs_of_blindness(cache, rows, anchors.take(photo_of_row)):
        remedy = "For things that it does not know, draw five boxes of each class and extract with --examples FILE"
        if isinstance(detector, ExampleDetectorSettings):
            remedy = "Name the examples' classes as the phrases do, and draw them on photos like the others"
        logger.warning(
            f"The detector does not seem to see what you are looking for: {'; '.join(signs)}. {remedy}. See {GUIDE}."
        )
    crowded = np.mean(anchors.objectness.min(1) > CONFIDENT)
    if crowded > MOST:
        logger.warning(
            f"In {crowded:.0%} of the photos even the last of the {detector.top_k} anchors is a confident detection, "
            "so objects are being left out. Try a larger --top-k."
        )
    if isinstance(detector, ExampleDetectorSettings):
        _warn_of_examples_outside_train(cache, detector.examples)


def _warn_of_examples_outside_train(cache: Cache, examples: Examples) -> None:
    rows, example_ids = cache.expressions, {each.id for each in examples.photos}
    photos, _ = cache.photos_of(rows.take(rows.is_readable & (rows.splits != TRAIN)))
    if seen := [name for name, each in zip(photos.names, photos.ids, strict=True) if each in example_ids]:
        logger.warning(
            "These val or test photos have example boxes, so scores count them as trained on. Draw the examples on "
            f"train photos.{listing(seen)}"
        )


def _signs_of_blindness(cache: Cache, rows: Expressions, anchors: Anchors) -> list[str]:
    """Describe each sign that the detector misses the rows' targets. `anchors` has a row for each of them."""
    signs, is_detected = [], anchors.objectness > DETECTED
    classes = cache.settings.detector.classes
    if not all(map(PLACEHOLDER.fullmatch, classes)):  # else its objectness has no known scale either
        is_judged = rows.has_phrase & ~rows.lists_nothing & (cache.settings.text.spans != WHOLE)
        if is_judged.any():
            is_named = np.take_along_axis(_named_classes(cache, rows), anchors.classes.astype(int), 1)
            if (share := (is_named & is_detected).any(1)[is_judged].mean()) < FEW:
                signs.append(f"only {share:.0%} of the phrases name a class that it detects in their photo")
        elif (share := is_detected.any(1).mean()) < FEW:
            signs.append(f"it detects something in only {share:.0%} of the photos")
    if (
        rows.has_true_box.any()
        and (recall := covered(anchors.boxes_xyxy, rows.boxes_xyxy)[rows.has_true_box].mean()) < MOST
    ):
        signs.append(f"its anchors cover only {recall:.0%} of the annotated boxes")
    return signs


def _named_classes(cache: Cache, rows: Expressions) -> np.ndarray:
    """Tell [B, classes] whether a row's subject holds a whole name of a class: "cell" does not name a cell phone."""
    words = np.where(subject_mask(rows.subject_spans, rows.tokens.shape[1]), cache.words.words[rows.tokens], "")
    subjects = np.array([f" {' '.join(filter(None, each))} " for each in words.tolist()])
    columns = []
    for class_name in cache.settings.detector.classes:
        names = {" ".join(split_words(name)) for noun in nouns(class_name) for name in noun.split(" or ")}
        forms = [f" {name}{ending} " for name in names for ending in ("", "s", "es")]
        columns.append((np.strings.find(subjects[:, None], forms) >= 0).any(1))
    return np.stack(columns, 1)
