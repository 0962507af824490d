"""Detectors propose the anchors. Each is a class with the interface of `base.Detector`, listed here."""

from arca.cache.settings import ModelSettings
from arca.extract.sources import CONFIG, WEIGHTS, Registry, locate, read_json

REGISTRY = Registry(
    role="detector",
    aliases={"detr": "facebook/detr-resnet-50"},
    families={"detr": "arca.extract.detectors.detr:Detr"},
    files=[CONFIG, "preprocessor_config.json", WEIGHTS],
)


def class_names(detector: ModelSettings) -> tuple[str, ...]:
    names = read_json(locate(detector.source, REGISTRY) / CONFIG).get("id2label", {})
    return tuple(names.get(str(index), "") for index in range(max(map(int, names), default=-1) + 1))
