"""Detectors propose the anchors. Each is a class with the interface of `base.Detector`, listed here."""

from pathlib import Path
from typing import Any

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings, ModelSettings
from arca.extract.coco import CLASSES
from arca.extract.detectors import yolo_files
from arca.extract.sources import CONFIG, PREPROCESSOR, Registry, built_in, read_json, read_preprocessing

YOLO = "yolov3"
DETR = built_in("arca.extract.detectors.detr:Detr", defaults={"size": 512})
DETRS = ["detr", "conditional_detr", "dab-detr", "deformable_detr", "table-transformer", "yolos"]
REAL_TIME_DETRS = ["rt_detr", "rt_detr_v2", "d_fine", "deimv2", "lw_detr", "rf_detr"]

REGISTRY = Registry(
    role="detector",
    aliases={"detr": "facebook/detr-resnet-50", "owlv2": "google/owlv2-base-patch16-ensemble", YOLO: YOLO},
    families={
        **dict.fromkeys([*DETRS, *REAL_TIME_DETRS], DETR),
        "owlv2": built_in("arca.extract.detectors.owlv2:Owlv2", defaults={"size": 960}),
        yolo_files.DARKNET: built_in("arca.extract.detectors.yolov3:DarknetYolo", (), {"size": 416}),
        # RefCLIP, and so the paper, takes the best cells as they come.
        yolo_files.REFCLIP: built_in("arca.extract.detectors.yolov3:RefClipYolo", (), {"size": 416, "nms_iou": 1.0}),
    },
)


def describe_detector(
    name: str, weights: Path | None, size: int | None, top_k: int, cached: DetectorSettings | None
) -> DetectorSettings:
    if name == YOLO:
        family = yolo_files.recognise(weights)
        model, classes = REGISTRY.identify(YOLO, str(Path(weights or "").resolve()), family), CLASSES
    elif weights:
        raise ArcaError(f"--detector-weights goes with --detector {YOLO}. Give another detector's folder as its name.")
    else:
        model = REGISTRY.describe(name, [cached] if cached else [])
        classes = cached.classes if cached and model is cached else _class_names(model)
        if model.family in REAL_TIME_DETRS:
            size = size or trained_side(read_preprocessing(REGISTRY.fetch(model.source, PREPROCESSOR)))
    chosen = {
        "nms_iou": 0.6,
        "area_weight": 0.0,
        **REGISTRY.families[model.family].defaults,
        "top_k": top_k,
        "classes": classes,
    }
    return DetectorSettings(**dict(model) | chosen | ({"size": size} if size else {}))


def trained_side(preprocessing: dict[str, Any]) -> int | None:
    """The side of the square that a model was trained on, whether photos were squeezed or padded to it."""
    size, pad_size = (each if isinstance(each, dict) else {} for each in map(preprocessing.get, ["size", "pad_size"]))
    sides = [*pad_size.values(), size.get("max_height"), size.get("max_width")]
    return size.get("height") or max(filter(None, sides), default=None)


def is_padded(preprocessing: dict[str, Any]) -> bool:
    """Whether photos kept their aspect, as they do in transformers' own training script."""
    size = preprocessing.get("size")
    return not (isinstance(size, dict) and size.get("height"))


def _class_names(detector: ModelSettings) -> tuple[str, ...]:
    names = {} if detector.family == "owlv2" else read_json(REGISTRY.fetch(detector.source, CONFIG)).get("id2label", {})
    return tuple(names.get(str(index), "") for index in range(max(map(int, names), default=-1) + 1))
