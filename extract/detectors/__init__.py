"""Detectors propose the anchors. Each is a class with the `detect` method of `base.DetectorNetwork`, listed here."""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings, ExampleDetectorSettings, Examples, ModelSettings
from arca.extract import experts
from arca.extract.coco import CLASSES
from arca.extract.segmenter import DEFAULT_SEGMENTER, describe_segmenter
from arca.extract.sources import CONFIG, PREPROCESSOR, Registry, built_in, find_all, read_json, read_preprocessing

YOLO = "yolov3"  # has no folder on the Hub: people have one of two weight files
DARKNET, REFCLIP = "yolov3-darknet", "yolov3-refclip"
DARKNET_HEADER_BYTES, DARKNET_BYTES = 20, 248_007_048
DARKNET_VERSION = struct.pack("<3i", 0, 2, 0)
TORCH_SIGNATURES = (b"PK\x03\x04", b"\x80\x02")  # torch.save writes a zip archive, and once wrote a pickle
YOLO_LINKS = (
    "The paper's weights are yolov3_coco.pth, linked from https://github.com/kingthreestones/RefCLIP. "
    "Darknet's yolov3.weights, from https://pjreddie.com/darknet/yolo, also serves."
)

NMS_IOU = 0.6

DETR = built_in("arca.extract.detectors.detr:Detr", defaults={"size": 512})
DETRS = ["detr", "conditional_detr", "dab-detr", "deformable_detr", "table-transformer", "yolos"]
REAL_TIME_DETRS = ["rt_detr", "rt_detr_v2", "d_fine", "deimv2", "lw_detr", "rf_detr"]

REGISTRY = Registry(
    role="detector",
    aliases={"detr": "facebook/detr-resnet-50", "owlv2": "google/owlv2-base-patch16-ensemble", YOLO: YOLO},
    families={
        **dict.fromkeys([*DETRS, *REAL_TIME_DETRS], DETR),
        "owlv2": built_in("arca.extract.detectors.owlv2:Owlv2", defaults={"size": 960}),
        DARKNET: built_in("arca.extract.detectors.yolov3:DarknetYolo", (), {"size": 416}),
        # RefCLIP, and so the paper, takes the best cells as they come.
        REFCLIP: built_in("arca.extract.detectors.yolov3:RefClipYolo", (), {"size": 416, "nms_iou": 1.0}),
    },
)


def describe_detector(
    name: str, weights: Path | None, size: int | None, top_k: int, cached: DetectorSettings | None
) -> DetectorSettings:
    """Identify a detector without loading it, and return its settings, with its family's defaults filled in."""
    if name == YOLO:
        family = recognise_yolo(weights)
        model, classes = REGISTRY.identify(YOLO, str(Path(weights or "").resolve()), family), CLASSES
    elif weights:
        raise ArcaError(f"--detector-weights goes with --detector {YOLO}. Give another detector's folder as its name.")
    else:
        model = REGISTRY.describe(name, [cached] if cached else [])
        classes = cached.classes if cached and model is cached else _class_names(model)
        if model.family in REAL_TIME_DETRS:
            size = size or trained_side(read_preprocessing(REGISTRY.fetch(model.source, PREPROCESSOR)))
    defaults = {"nms_iou": NMS_IOU, "area_weight": 0.0, **REGISTRY.families[model.family].defaults}
    chosen = {"top_k": top_k, "classes": classes} | ({"size": size} if size else {})
    return DetectorSettings(**dict(model) | defaults | chosen)


def describe_example_detector(
    examples: Examples, backbone: str, segmenter: str | None, top_k: int, cached: DetectorSettings | None
) -> ExampleDetectorSettings:
    """Identify the models of a detector from examples. It has the heads of `cached`, if any; its size is left open."""
    earlier = cached if isinstance(cached, ExampleDetectorSettings) else None
    known = [earlier, earlier.segmenter] if earlier else []
    searches: list[Callable[[], ModelSettings]] = [
        partial(replace(experts.REGISTRY, role="detector").describe, backbone, known),
        partial(describe_segmenter, segmenter or DEFAULT_SEGMENTER, cached=known),
    ]
    model, sam = find_all(searches)
    if not model.family.startswith("dinov2"):
        raise ArcaError(f"With --examples, --detector should be a DINOv2, and {backbone} is a '{model.family}' model.")
    return ExampleDetectorSettings(
        **model.model_dump(include={"source", "family", "weights_sha256"}),
        **earlier.model_dump(include={"heads", "crop_size"}) if earlier else {},
        name="examples",
        size=0,
        top_k=top_k,
        nms_iou=NMS_IOU,
        area_weight=0,
        classes=tuple(examples.boxes),
        examples=examples,
        segmenter=sam,
    )


def trained_side(preprocessing: dict[str, Any]) -> int | None:
    """Return the side of the square that a model was trained on, whether photos were squeezed or padded to it."""
    size, pad_size = (each if isinstance(each, dict) else {} for each in map(preprocessing.get, ["size", "pad_size"]))
    sides = [*pad_size.values(), size.get("max_height"), size.get("max_width")]
    return size.get("height") or max(filter(None, sides), default=None)


def is_padded(preprocessing: dict[str, Any]) -> bool:
    """Tell whether photos kept their aspect in training, as they do in transformers' own script."""
    size = preprocessing.get("size")
    return not (isinstance(size, dict) and size.get("height"))


def _class_names(detector: ModelSettings) -> tuple[str, ...]:
    """Read the classes' names from config.json, in the order of their numbers."""
    names = {} if detector.family == "owlv2" else read_json(REGISTRY.fetch(detector.source, CONFIG)).get("id2label", {})
    return tuple(names.get(str(index), "") for index in range(max(map(int, names), default=-1) + 1))


def yolo_refusal(path: Path, cause: str) -> ArcaError:
    """Make the error for an unusable file of YOLOv3 weights, which says where to get a good one."""
    return ArcaError(f"{path} {cause}. {YOLO_LINKS}")


def recognise_yolo(path: Path | None) -> str:
    """Tell from its content whether a file has Darknet's YOLOv3 weights or RefCLIP's, and return that family."""
    if path is None:
        raise ArcaError(f"YOLOv3 needs --detector-weights FILE. {YOLO_LINKS}")
    if not path.is_file():
        raise yolo_refusal(path, "is not a file" if path.exists() else "does not exist")
    with path.open("rb") as file:
        start, length = file.read(len(DARKNET_VERSION)), path.stat().st_size
    if start.startswith(TORCH_SIGNATURES):
        return REFCLIP
    if start != DARKNET_VERSION:
        raise yolo_refusal(path, "holds no YOLOv3 weights")
    if length != DARKNET_BYTES:
        raise yolo_refusal(path, f"has {length:,} bytes, not {DARKNET_BYTES:,}: it is cut off, or of another network")
    return DARKNET
