"""How far a split's photos were seen before they were scored: by the run, and by the detector."""

from typing import Any

from arca.cache.settings import DetectorSettings
from arca.cache.tables import Photos
from arca.extract.coco import CLASSES, coco_id
from arca.extract.detectors.yolo_files import REFCLIP


def exposure(photos: Photos, split: str, trained_on: set[str], detector: DetectorSettings) -> dict[str, Any]:
    return {
        "photos": len(photos),
        "photos_trained_on": len(trained_on.intersection(photos.ids.tolist())),
        "detector_trained_on_photos": _detector_saw(photos, split, detector),
    }


def _detector_saw(photos: Photos, split: str, detector: DetectorSettings) -> bool | None:
    """Known only of COCO's photos and detectors. RefCLIP's alone was trained without RefCOCO's val and test."""
    if all(coco_id(name) is None for name in photos.names.tolist()):
        return None
    if detector.family == REFCLIP:
        return split.startswith("train")
    # Copies of COCO's list differ in a few names, such as sofa for couch.
    return len(set(CLASSES) & set(detector.classes)) > 0.8 * len(CLASSES) or None
