"""How far a split's photos were seen before they were scored: by the run, and by the detector."""

from typing import Any

from arca.cache import Cache
from arca.cache.settings import DetectorSettings
from arca.cache.tables import Expressions, Photos
from arca.extract.coco import CLASSES, coco_id
from arca.extract.detectors.yolo_files import REFCLIP
from arca.train.runs import Run

REFCOCO = ("refcoco", "refcoco+", "refcocog")


def exposure(cache: Cache, rows: Expressions, run: Run) -> dict[str, Any]:
    photos = cache.photos_of(rows)[0]
    return {
        "photos": len(photos),
        "photos_trained_on": len(run.photo_ids().intersection(photos.ids.tolist())),
        "detector_trained_on_photos": _detector_saw(run.record.features.detector, rows, photos),
    }


def _detector_saw(detector: DetectorSettings, rows: Expressions, photos: Photos) -> bool | None:
    """Known only of the RefCOCO sets' photos, which are all in COCO's train split."""
    is_refcoco = all(name.casefold().partition("-")[0] in REFCOCO for name in set(rows.datasets.tolist()))
    if not is_refcoco or any(coco_id(name) is None for name in photos.names.tolist()):
        return None
    if detector.family == REFCLIP:  # trained without their official val and test photos
        return False if set(rows.splits.tolist()) <= {"val", "test", "testA", "testB"} else None
    # Copies of COCO's list differ in a few names, such as sofa for couch.
    return len(set(CLASSES) & set(detector.classes)) > 0.8 * len(CLASSES) or None
