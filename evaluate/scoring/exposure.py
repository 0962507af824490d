"""How far a split's photos were seen before they were scored: by the run, and by the detector."""

from typing import Any

import numpy as np

from arca.cache import Cache
from arca.cache.settings import DetectorSettings
from arca.cache.tables import Expressions, Photos
from arca.extract.coco import CLASSES, coco_class, coco_id
from arca.extract.detectors import REFCLIP
from arca.extract.photos.fingerprints import are_known, find_copies
from arca.train.runs import Run

REFCOCO = ("refcoco", "refcoco+", "refcocog")


def exposure(cache: Cache, rows: Expressions, run: Run) -> dict[str, Any]:
    photos, (trained_ids, fingerprints) = cache.photos_of(rows)[0], run.train_photos()
    if not are_known(fingerprints).all():  # an older run has none, but the cache may have its photos
        in_cache = dict(zip(cache.photos.ids.tolist(), cache.photos.fingerprints, strict=True))
        fingerprints = np.stack(list(map(in_cache.get, trained_ids, fingerprints)))
    is_same, is_near = find_copies(photos, trained_ids, fingerprints)
    all_compared = are_known(fingerprints).all() and are_known(photos.fingerprints).all()
    return {
        "photos": len(photos),
        "photos_trained_on": int((is_same | is_near).sum()),
        "near_duplicates": int(is_near.sum()) if all_compared or is_near.any() else None,
        "detector_trained_on_photos": _detector_saw(run.record.features.detector, rows, photos),
    }


def _detector_saw(detector: DetectorSettings, rows: Expressions, photos: Photos) -> bool | None:
    """Known only of the RefCOCO sets' photos, which are all in COCO's train split."""
    is_refcoco = all(name.casefold().partition("-")[0] in REFCOCO for name in set(rows.datasets.tolist()))
    if not is_refcoco or any(coco_id(name) is None for name in photos.names.tolist()):
        return None
    if detector.family == REFCLIP:  # trained without their official val and test photos
        return False if set(rows.splits.tolist()) <= {"val", "test", "testA", "testB"} else None
    return len(set(CLASSES).intersection(map(coco_class, detector.classes))) > 0.8 * len(CLASSES) or None
