"""The settings that made a cache's features. Two caches with equal settings are interchangeable."""

import json
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from arca.cache.errors import unknown
from arca.cache.files import digest
from arca.cache.records import Record, differences

# The kinds of feature shards. A key is a kind, and for experts also a digest of the model.
ANCHORS, EXPERT, GRID, STATES = "anchors", "expert", "grid", "states"
Quantisation = Literal["none", "int8"]
WordVectors = Literal["table", "encoder"]  # looked up, or computed by running a language model on each word


class ModelSettings(Record):
    """The description of one frozen model: what it is called, where it lies and which weights it has."""

    name: str
    source: str  # a hub id or a path
    family: str  # selects the code that runs it
    weights_sha256: str

    def identity(self) -> dict[str, Any]:
        """Return the fields that decide the features' values. The model's name and location do not."""
        return self.model_dump(exclude={"name", "source", "classes"})


class VisionSettings(ModelSettings):
    """The settings of a frozen model that reads photos."""

    size: int  # the long side of the model's input
    quantisation: Quantisation = "none"


class DetectorSettings(VisionSettings):
    """The settings of the detector, which proposes each photo's anchors."""

    # The share of its usual best objectness at which a box is as likely right as wrong.
    # Trained detectors are overconfident.
    EVEN_OBJECTNESS: ClassVar[float] = 0.77

    top_k: int
    nms_iou: float
    area_weight: float  # candidates rank by objectness x area ** this
    classes: tuple[str, ...]

    @property
    def example_boxes(self) -> int:
        """How many of the user's boxes the detector was learned from."""
        return 0


class ExpertSettings(VisionSettings):
    """The settings of an expert, which is a frozen vision model that describes each anchor."""

    cells: int = 0  # along each side of the grid that is kept whole; 0 for none

    @property
    def key(self) -> str:
        """The name under which this expert's shards are filed."""
        return f"{GRID if self.cells else EXPERT}-{digest([json.dumps(self.identity(), sort_keys=True)])[:8]}"


class SegmenterSettings(VisionSettings):
    """The settings of the segmenter, which outlines the thing in a box. It squeezes photos to a square of `size`."""


class ExamplePhoto(Record):
    """A photo that has example boxes. A score on it, or on a near-duplicate, is flattered."""

    id: str
    fingerprint: str  # in hexadecimal


class Examples(Record):
    """The example boxes that a detector was learned from."""

    sha256: str  # of the boxes, their classes and their photos' bytes
    boxes: dict[str, int]  # how many each class has
    photos: tuple[ExamplePhoto, ...]


class ExampleDetectorSettings(DetectorSettings):
    """The settings of a detector that was learned from examples. The model that they name is its DINOv2."""

    EVEN_OBJECTNESS = 0.5

    examples: Examples
    segmenter: SegmenterSettings
    crop_size: int = 0
    heads: str = Field("", repr=False)  # the learned weights, as text

    @property
    def example_boxes(self) -> int:
        return sum(self.examples.boxes.values())

    def identity(self) -> dict[str, Any]:
        """Return the fields that decide the features' values.

        The heads and the crops' size follow from the rest, but for rounding, which differs between machines.
        """
        own = {key: value for key, value in super().identity().items() if key not in ("heads", "crop_size")}
        return own | {"examples": self.examples.sha256, "segmenter": self.segmenter.identity()}


class TextSettings(ModelSettings):
    """The settings of the word vectors or the language model, and of how phrases are read."""

    max_tokens: int  # the words of a phrase that are read; 0 for all
    spans: str  # rules, whole, or a parser and its version
    states: bool = False  # whether the language model's token states are kept
    word_vectors: WordVectors = "table"

    @property
    def by_dictionary(self) -> bool:
        """Whether scripts without spaces are split into real words. Only an encoder can make sense of those."""
        return self.word_vectors == "encoder"

    def identity(self) -> dict[str, Any]:
        """Return the fields that decide the features' values.

        `max_tokens` counts only with token states, since a run otherwise cuts phrases to its own limit as it reads
        them.
        """
        return {key: value for key, value in super().identity().items() if key != "max_tokens" or self.states}


class FeatureSettings(Record):
    """The settings of all frozen models of a cache or a run."""

    detector: ExampleDetectorSettings | DetectorSettings
    experts: tuple[ExpertSettings, ...]
    text: TextSettings
    # Whoever changes how photos are decoded or resized, or how colours are named, changes this.
    preprocessing: str = "upright RGB, whole photo, bilinear"

    def identity(self) -> dict[str, Any]:
        """Return all that must agree between caches. Experts come and go, so they are left out."""
        models = {"detector": self.detector.identity(), "text": self.text.identity()}
        return self.model_dump(exclude={"experts"}) | models

    def conflicts(self, wanted: Self) -> list[str]:
        """List where `wanted` contradicts these settings. An expert that only one side has is no conflict."""
        lines = differences(self.identity(), wanted.identity())
        namesakes = {expert.name: expert for expert in self.experts}
        for expert in self.lacks(wanted):
            if expert.name in namesakes:
                lines += differences(namesakes[expert.name].identity(), expert.identity(), f"experts.{expert.name}.")
        return lines

    def lacks(self, wanted: Self) -> list[ExpertSettings]:
        """List the experts of `wanted` that these settings do not have."""
        keys = {expert.key for expert in self.experts}
        return [expert for expert in wanted.experts if expert.key not in keys]

    def models(self) -> list[ModelSettings]:
        """List all the frozen models."""
        parts = [self.detector.segmenter] if isinstance(self.detector, ExampleDetectorSettings) else []
        return [self.detector, *parts, *self.experts, self.text]

    def summary(self) -> dict[str, Any]:
        """Dump the settings as JSON for people to read, which leaves out the bulk of a detector from examples."""
        return self.model_dump(mode="json", exclude={"detector": {"heads": True, "examples": {"photos"}}})

    def with_experts(self, experts: Iterable[ExpertSettings]) -> Self:
        return self.model_copy(update={"experts": tuple(experts)})

    def with_text(self, text: TextSettings) -> Self:
        return self.model_copy(update={"text": text})

    def with_sources(self, source: Callable[[ModelSettings], str]) -> Self:
        """Copy the settings, with the path or hub id that `source` gives for each model."""

        def moved(model: ModelSettings) -> ModelSettings:
            parts = {"segmenter": moved(model.segmenter)} if isinstance(model, ExampleDetectorSettings) else {}
            return model.model_copy(update={"source": source(model), **parts})

        experts = tuple(map(moved, self.experts))
        return self.model_copy(update={"detector": moved(self.detector), "experts": experts, "text": moved(self.text)})

    def expert(self, name: str) -> ExpertSettings:
        """Look up an expert by its name."""
        by_name = {expert.name: expert for expert in self.experts}
        if name not in by_name:
            raise unknown("cached expert", name, by_name)
        return by_name[name]
