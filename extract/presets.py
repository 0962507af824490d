"""Named choices of models and sizes, and their resolution into the settings that a cache records."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError

from arca.cache.errors import ArcaError, explain, unknown
from arca.cache.manifest import Manifest
from arca.cache.records import Record
from arca.cache.settings import (
    DetectorSettings,
    ExampleDetectorSettings,
    Examples,
    ExpertSettings,
    FeatureSettings,
    ModelSettings,
    Quantisation,
    TextSettings,
    WordVectors,
)
from arca.extract.detectors import YOLO, describe_detector, describe_example_detector
from arca.extract.experts import BACKBONE, DETR_PARTS, describe_expert
from arca.extract.photos.decoding import DECODED_SIDE
from arca.extract.sources import CONFIG, find_all
from arca.extract.text import vectors
from arca.extract.text.spans import PARSER, RULES, WHOLE, describe_spans
from arca.extract.text.vectors import MULTILINGUAL, describe_words

QUANTISED_FAMILIES = (*DETR_PARTS, "dinov2")  # those whose features have been compared with and without


class Preset(Record):
    """A choice of models and sizes, by name. Most fields are the flags of `extract-features`."""

    detector: str
    detector_weights: Path | None = None
    examples: Examples | None = None  # With these, the detector is a DINOv2, on top of which one is learned.
    segmenter: str | None = None  # for that detector
    size: int | None = Field(None, ge=32, le=4096)  # by default, the detector's own
    top_k: int = Field(17, ge=2)
    area_weight: float | None = Field(None, ge=0, le=1)  # by default, 0
    for_detr: Mapping[str, int | float] = {}  # defaults that were measured on DETR, and hold for it alone
    experts: Sequence[str]
    expert_size: int = Field(ge=32, le=DECODED_SIDE)
    stored_experts: Sequence[ExpertSettings] = ()  # each keeps its own settings if it is named again
    cells: int = 0  # the side of the grid that is stored for each expert; 0 stores none
    quantisation: Quantisation = "none"
    words: str
    word_vectors: WordVectors = "table"
    states: bool = False  # whether to store the language model's output for each word of each phrase
    max_words: int = Field(0, ge=0, le=1000)  # 0 for all
    spans: str

    @classmethod
    def of(cls, cache: Manifest) -> Self:
        """Recover the choices that made a cache, so that a flag changes only what it names."""
        detector, text, stored = cache.settings.detector, cache.settings.text, cache.stored.experts
        is_yolo = detector.name == YOLO
        expert_sizes = [expert.size for expert in stored if not _is_coarse(expert, expert.cells)]
        return cls(
            detector=YOLO if is_yolo else detector.source,
            detector_weights=Path(detector.source) if is_yolo else None,
            examples=detector.examples if isinstance(detector, ExampleDetectorSettings) else None,
            segmenter=detector.segmenter.source if isinstance(detector, ExampleDetectorSettings) else None,
            size=detector.size,
            top_k=detector.top_k,
            area_weight=detector.area_weight,
            experts=[each.source + BACKBONE * each.family.endswith(BACKBONE) for each in cache.settings.experts],
            expert_size=expert_sizes[0] if expert_sizes else PRESETS["plaed" if text.states else "default"].expert_size,
            stored_experts=stored,
            cells=stored[0].cells if stored else 0,
            quantisation="int8" if any(each.quantisation == "int8" for each in (detector, *stored)) else "none",
            words=text.source,
            word_vectors=text.word_vectors,
            states=text.states,
            max_words=text.max_tokens,
            spans=text.spans if text.spans in (RULES, WHOLE) else PARSER,
        )

    @classmethod
    def continuing(cls, cache: Manifest, **changes: Any) -> Self:
        """Return a cache's own choices with these fields replaced.

        Other words in place of an encoder's are read as they would be in a new cache.
        """
        own, text = cls.of(cache), cache.settings.text
        if "words" in changes and text.word_vectors == "encoder":
            is_same = describe_words(changes["words"], _known_words(cache)).weights_sha256 == text.weights_sha256
            own = own if is_same else own.changed(word_vectors=DEFAULT.word_vectors, spans=DEFAULT.spans)
        return own.changed(**changes)

    def changed(self, **changes: Any) -> Self:
        """Return a checked copy with these fields replaced."""
        if changes.get("words") == MULTILINGUAL and not self.states:
            changes.setdefault("word_vectors", "encoder")
        if MULTILINGUAL in Path(changes.get("words", "")).name:  # the rules and the parser know English only
            changes.setdefault("spans", WHOLE)
        if changes.keys() & {"expert_size", "quantisation"}:
            changes["stored_experts"] = ()
        try:
            return type(self)(**dict(self) | changes)
        except ValidationError as error:
            raise ArcaError(explain(error)) from None

    def settings(self, cache: Manifest | None = None) -> FeatureSettings:
        """Resolve the choices into a cache's settings, which identifies the models' weights without loading them.

        The models in `cache` need not be downloaded; see `Registry.describe`.
        """
        known = (cache.settings.detector, _known_words(cache), cache.stored.experts) if cache else (None, [], [])
        spans, detector, words, *experts = find_all(
            [
                partial(describe_spans, self.spans),
                partial(self._describe_detector, known[0]),
                partial(describe_words, self.words, known[1]),
                *(partial(describe_expert, name, known[2]) for name in self.experts),
            ]
        )
        chosen = self.model_dump(include={"size", "area_weight"}, exclude_none=True)
        chosen["quantisation"] = self._quantisation(detector)
        detector = detector.model_copy(update={**(self.for_detr if detector.family == "detr" else {}), **chosen})
        if len({expert.name for expert in experts}) < len({(each.weights_sha256, each.family) for each in experts}):
            raise ArcaError(f"Two of these experts have the same name: {', '.join(self.experts)}. Rename a folder.")
        runs_model = self.states or self.word_vectors == "encoder"
        if runs_model and CONFIG not in vectors.REGISTRY.families[words.family].files:
            cause = "keeps token states" if self.states else "encodes each word"
            raise ArcaError(f"This preset {cause}, so --words should be a language model, not {words.name}.")
        reading = self.model_dump(include={"states", "word_vectors"})
        return FeatureSettings(
            detector=detector,
            experts=tuple(self._expert(expert, detector.size) for expert in experts),
            text=TextSettings(**_model(words), max_tokens=self.max_words, spans=spans, **reading),
        )

    def _describe_detector(self, cached: DetectorSettings | None) -> DetectorSettings:
        if self.examples and self.detector_weights:
            raise ArcaError("--detector-weights does not go with --examples, whose detector is built on a DINOv2.")
        if self.examples:
            return describe_example_detector(self.examples, self.detector, self.segmenter, self.top_k, cached)
        if self.segmenter:
            raise ArcaError("--segmenter goes with --examples. No other detector has one.")
        return describe_detector(self.detector, self.detector_weights, self.size, self.top_k, cached)

    def _expert(self, model: ModelSettings, detector_size: int) -> ExpertSettings:
        """Return an expert's settings: those that it is already stored with, or else this preset's."""
        for stored in self.stored_experts:
            if (stored.weights_sha256, stored.family) == (model.weights_sha256, model.family):
                return stored.model_copy(update=_model(model))
        size = detector_size if _is_coarse(model, self.cells) else self.expert_size
        return ExpertSettings(**_model(model), size=size, quantisation=self._quantisation(model), cells=self.cells)

    def _quantisation(self, model: ModelSettings) -> Quantisation:
        return self.quantisation if model.family in QUANTISED_FAMILIES else "none"


DEFAULT = Preset(
    detector="detr",
    for_detr={"size": 512, "area_weight": 0.15},
    experts=["dinov2-small"],
    expert_size=224,
    quantisation="int8",
    words="minilm",
    spans="rules",
)
PRESETS = {
    "default": DEFAULT,
    "fine": DEFAULT.changed(for_detr={**DEFAULT.for_detr, "size": 640}, expert_size=336, quantisation="none"),
    MULTILINGUAL: DEFAULT.changed(words=MULTILINGUAL),
    "paper": Preset(
        detector="yolov3",
        experts=["dinov2-base", "depth-anything"],
        expert_size=416,
        words="en_core_web_lg",
        max_words=15,
        spans="parser",
    ),
    "plaed": Preset(
        detector="detr",
        experts=["detr", "dinov2-small"],
        expert_size=336,
        cells=16,
        words="bert",
        states=True,
        max_words=20,
        spans="rules",
    ),
}


def choose_preset(name: str, **changes: Any) -> Preset:
    """Return the named preset, with these fields replaced."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name].changed(**changes)


def require_effect(settings: FeatureSettings, expert_size: int | None, quantisation: str | None) -> None:
    """Refuse a flag that none of the chosen models would heed."""
    if expert_size and all(each.family in (*DETR_PARTS, "timm") for each in settings.experts):
        raise ArcaError(
            "--expert-size sets the input of DINOv2, CLIP and Depth Anything. No expert here is one of those."
        )
    if quantisation == "int8" and all(each.quantisation == "none" for each in (settings.detector, *settings.experts)):
        raise ArcaError(
            "--quantisation int8 applies to the original DETR and to DINOv2. No model here is one of those."
        )


def _known_words(cache: Manifest) -> list[TextSettings]:
    return [cache.settings.text, *(each.settings for each in cache.text_shards())]


def _is_coarse(expert: ModelSettings, cells: int) -> bool:
    """Tell whether an expert takes the detector's size in place of `expert_size`.

    A ResNet's cells are 32 pixels wide, so it needs a larger photo than a vision transformer to fill a grid.
    """
    return expert.family in DETR_PARTS or (expert.family == "timm" and cells > 0)


def _model(settings: ModelSettings) -> dict[str, Any]:
    """Return the fields that identify a model, whatever its role."""
    return settings.model_dump(include=set(ModelSettings.model_fields))
