"""Named choices of models and sizes, and their resolution into the settings that a cache records."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, ValidationError

from arca.cache.errors import ArcaError, explain, unknown
from arca.cache.records import Record
from arca.cache.settings import DetectorSettings, ExpertSettings, FeatureSettings, SpanMethod, TextSettings
from arca.extract import detectors, experts
from arca.extract.sources import describe
from arca.extract.text import vectors


class Preset(Record):
    detector: str
    size: int = Field(ge=32, le=4096)
    top_k: int = Field(ge=2)
    nms_iou: float
    experts: Sequence[str]
    expert_size: int
    words: str
    max_tokens: int
    spans: SpanMethod

    def settings(self, cached: FeatureSettings | None = None) -> FeatureSettings:
        """Identify the models' weights without loading them. `cached` spares downloads, see `describe`."""
        detector = describe(self.detector, detectors.REGISTRY, [cached.detector] if cached else [])
        named = [describe(name, experts.REGISTRY, cached.experts if cached else []) for name in self.experts]
        if len({expert.name for expert in named}) < len({expert.weights_sha256 for expert in named}):
            raise ArcaError(f"Two of these experts have the same name: {', '.join(self.experts)}. Rename a folder.")
        words = describe(self.words, vectors.REGISTRY, [cached.text] if cached else [])
        classes = cached.detector.classes if cached and detector is cached.detector else detectors.class_names(detector)
        return FeatureSettings(
            detector=DetectorSettings(
                **_model(detector), size=self.size, top_k=self.top_k, nms_iou=self.nms_iou, classes=classes
            ),
            experts=tuple(ExpertSettings(**_model(expert), size=self.expert_size) for expert in named),
            text=TextSettings(**_model(words), max_tokens=self.max_tokens, spans=self.spans),
        )


PRESETS = {
    "default": Preset(
        detector="detr",
        size=512,
        top_k=17,
        nms_iou=0.6,
        experts=["dinov2-small"],
        expert_size=336,
        words="minilm",
        max_tokens=15,
        spans="rules",
    ),
}


def choose_preset(name: str, **changes: Any) -> Preset:
    """A preset with the changes that are not None."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    try:
        return Preset(**dict(PRESETS[name]) | {key: value for key, value in changes.items() if value is not None})
    except ValidationError as error:
        raise ArcaError(explain(error)) from None


def _model(settings: Record) -> dict[str, Any]:
    return settings.model_dump(include={"name", "source", "family", "weights_sha256"})
