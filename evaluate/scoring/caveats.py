"""What may flatter a score: photos that were seen in training, and true boxes that are uncorrected predictions."""

import logging
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.settings import DetectorSettings, ExampleDetectorSettings
from arca.cache.tables import TRAIN, VAL, Expressions, Photos
from arca.evaluate.scoring.metrics import describe_unchanged, percent
from arca.extract.annotations.corrections import are_unchanged
from arca.extract.coco import CLASSES, coco_class, coco_id
from arca.extract.detectors import REFCLIP
from arca.extract.photos.fingerprints import are_known, find_copies, with_examples
from arca.train.runs import Run

logger = logging.getLogger(__name__)

REFCOCO = ("refcoco", "refcoco+", "refcocog", "grefcoco")


def exposure(cache: Cache, rows: Expressions, run: Run) -> dict[str, Any]:
    """Count the rows' photos that the run was trained on, and tell whether its detector was trained on them."""
    photos, _ = cache.photos_of(rows)
    trained_ids, fingerprints = run.train_photos()
    if not are_known(fingerprints).all():  # an older run has none, but the cache may have its photos
        in_cache = dict(zip(cache.photos.ids.tolist(), cache.photos.fingerprints, strict=True))
        fingerprints = np.stack(list(map(in_cache.get, trained_ids, fingerprints, strict=True)))
    if isinstance(detector := run.record.features.detector, ExampleDetectorSettings):
        trained_ids, fingerprints = with_examples(trained_ids, fingerprints, detector.examples)
    is_same, is_near = find_copies(photos, trained_ids, fingerprints)
    all_compared = are_known(fingerprints).all() and are_known(photos.fingerprints).all()
    return {
        "photos": len(photos),
        "photos_trained_on": int((is_same | is_near).sum()),
        "near_duplicates": int(is_near.sum()) if all_compared or is_near.any() else None,
        "detector_trained_on_photos": _detector_saw(detector, rows, photos),
    }


def _detector_saw(detector: DetectorSettings, rows: Expressions, photos: Photos) -> bool | None:
    """Tell whether the detector was trained on these photos, or return None if that is not known.

    It is known only of the RefCOCO sets' photos, which are all in COCO's train split.
    """
    is_refcoco = all(name.casefold().partition("-")[0] in REFCOCO for name in set(rows.datasets.tolist()))
    if detector.example_boxes or not is_refcoco or any(coco_id(name) is None for name in photos.names.tolist()):
        return None
    if detector.family == REFCLIP:  # trained without their official val and test photos
        return False if set(rows.splits.tolist()) <= {"val", "test", "testA", "testB"} else None
    return len(set(CLASSES).intersection(map(coco_class, detector.classes))) > 0.8 * len(CLASSES) or None


def _are_anchors(cache: Cache, rows: Expressions) -> np.ndarray:
    """Tell for each of the rows' true boxes whether it is one of its photo's anchors, as an unchanged prediction is."""
    photos, photo_of_row = cache.photos_of(rows)
    targets = rows.targets_xyxy
    return are_unchanged(targets.values, cache.stored_anchors(photos.ids).boxes_xyxy[photo_of_row[targets.owners]])


def unchanged_share(cache: Cache, rows: Expressions, predicted_xyxy: np.ndarray, run: Run) -> float:
    """Return the percentage of these true boxes that are the run's own predictions, or anchors.

    Extraction refuses a --val that consists of anchors alone. It cannot know the boxes of a model without anchors, so a
    split that consists of those is refused here.
    """
    targets = rows.targets_xyxy
    if not targets.values.size:
        return 0.0
    is_own = are_unchanged(targets.values, predicted_xyxy[targets.owners, None])
    if is_own.all() and not run.record.method.HAS_ANCHORS and rows.splits[0] != TRAIN:
        raise ArcaError(
            f"All {len(is_own):,} boxes in the split '{rows.splits[0]}' of {cache.path} are this run's own "
            "predictions, so it would be scored against itself. Correct them first."
        )
    return percent(is_own | _are_anchors(cache, rows))


def warn_of_unchanged(cache: Cache, val: Expressions) -> float:
    """Warn if any true boxes of val are anchors, and return their percentage."""
    rows = val.take(val.has_true_box)
    share = percent(_are_anchors(cache, rows)) if rows else 0
    if share:
        logger.warning(describe_unchanged(VAL, share))
    return share
