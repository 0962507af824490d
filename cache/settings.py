"""What made a cache's features. Two caches with equal settings are interchangeable."""

import json
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

from arca.cache.errors import unknown
from arca.cache.files import digest
from arca.cache.records import Record, differences

# The kinds of feature shards. A key is a kind, and for experts also a digest of the model.
ANCHORS, EXPERT, GRID, STATES = "anchors", "expert", "grid", "states"
Quantisation = Literal["none", "int8"]


class ModelSettings(Record):
    name: str
    source: str  # a hub id or a path
    family: str  # selects the code that runs it
    weights_sha256: str

    def identity(self) -> dict[str, Any]:
        """The fields that decide the features' values. What a model is called and where it lies do not."""
        return self.model_dump(exclude={"name", "source", "classes"})


class VisionSettings(ModelSettings):
    size: int  # the long side of the model's input
    quantisation: Quantisation = "none"


class DetectorSettings(VisionSettings):
    top_k: int
    nms_iou: float
    area_weight: float  # candidates rank by objectness x area ** this
    classes: tuple[str, ...]


class ExpertSettings(VisionSettings):
    cells: int = 0  # along each side of the grid that is kept whole; 0 for none

    @property
    def key(self) -> str:
        """The name under which this expert's shards are filed."""
        return f"{GRID if self.cells else EXPERT}-{digest([json.dumps(self.identity(), sort_keys=True)])[:8]}"


class TextSettings(ModelSettings):
    max_tokens: int  # the words of a phrase that are read; 0 for all
    spans: str  # rules, whole, or a parser and its version
    states: bool = False  # whether the language model's token states are kept

    def identity(self) -> dict[str, Any]:
        """A run cuts phrases to its own limit as it reads them. Only token states depend on where the cache cut."""
        return {key: value for key, value in super().identity().items() if key != "max_tokens" or self.states}


class FeatureSettings(Record):
    detector: DetectorSettings
    experts: tuple[ExpertSettings, ...]
    text: TextSettings
    # Whoever changes how photos are decoded or resized, or how colours are named, changes this.
    preprocessing: str = "upright RGB, whole photo, bilinear"

    def identity(self) -> dict[str, Any]:
        """All that must agree between caches. Experts come and go, and are told apart by their keys."""
        return self.model_dump(exclude={"experts"}) | {
            "detector": self.detector.identity(),
            "text": self.text.identity(),
        }

    def conflicts(self, wanted: Self) -> list[str]:
        """Where `wanted` contradicts these settings. An expert that only one side has contradicts nothing."""
        lines = differences(self.identity(), wanted.identity())
        namesakes = {expert.name: expert for expert in self.experts}
        for expert in self.lacks(wanted):
            if expert.name in namesakes:
                lines += differences(namesakes[expert.name].identity(), expert.identity(), f"experts.{expert.name}.")
        return lines

    def lacks(self, wanted: Self) -> list[ExpertSettings]:
        keys = {expert.key for expert in self.experts}
        return [expert for expert in wanted.experts if expert.key not in keys]

    def with_experts(self, experts: Iterable[ExpertSettings]) -> Self:
        return self.model_copy(update={"experts": tuple(experts)})

    def with_sources(self, source: Callable[[ModelSettings], str]) -> Self:
        """Copy the settings, with the path or hub id that `source` gives for each model."""

        def moved(model: ModelSettings) -> ModelSettings:
            return model.model_copy(update={"source": source(model)})

        experts = tuple(map(moved, self.experts))
        return self.model_copy(update={"detector": moved(self.detector), "experts": experts, "text": moved(self.text)})

    def expert(self, name: str) -> ExpertSettings:
        by_name = {expert.name: expert for expert in self.experts}
        if name not in by_name:
            raise unknown("cached expert", name, by_name)
        return by_name[name]
