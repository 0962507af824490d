"""What a run's folder says of itself in run.json. Reading that takes no torch."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from arca.cache.files import PathLike, local_path
from arca.cache.manifest import FolderRecord
from arca.cache.records import Record
from arca.cache.settings import FeatureSettings, ModelSettings
from arca.train.recipes import AnyRecipe

if TYPE_CHECKING:
    from arca.train.model.interface import Method

logger = logging.getLogger(__name__)

WITHIN_RUN = "./"  # begins the source of a model in an export
PRETRAINED = "pretrained"  # in place of a run's path, the word for the head that comes with the package
PRETRAINED_FOLDER = Path(__file__).with_name(PRETRAINED)


class InputWidths(NamedTuple):
    """The number of channels that each frozen model gives."""

    words: int
    anchors: int
    experts: tuple[int, ...]


class ExtensionRecord(Record):
    """What a run records of the extension that it was fitted with."""

    file: str
    sha256: str
    changes_the_head: bool  # if so, predicting needs the file too


class Origin(Record):
    """The run from whose weights a fit started."""

    run: str
    weights_sha256: str
    rate_share: float  # of the recipe's learning rate, at which the fit went on


class RunRecord(FolderRecord):
    """The contents of run.json: all that decided a run's weights."""

    FILE = "run.json"
    KIND = "a run"

    format_version: int = 5
    recipe: AnyRecipe = Field(discriminator="model")
    extension: ExtensionRecord | None
    started_from: Origin | None = None  # its photos, boxes and words count as this run's too
    cache: str  # empty for the pretrained head
    images: str | None = None  # the photos' folder, of a run that fine-tunes
    features: FeatureSettings  # with the experts that the head reads, in its order
    widths: InputWidths
    parameters: int
    expressions: int
    boxes_trained_on: int  # annotated ones: 0 for weak supervision
    labels_trained_on: int = 0  # predicted ones
    rows_sha256: str
    photos_sha256: str  # of the ids in `PHOTO_IDS`; empty in an older run
    code_sha256: str
    vocabulary: tuple[str, ...]  # the words whose vectors are trained, if any
    train_phrase_words: tuple[str, ...]  # without those of made phrases; empty in an older run

    @property
    def method(self) -> Method:
        from arca.train.model.methods import method_of  # which loads torch

        return method_of(self.recipe)

    @property
    def max_words(self) -> int:
        """How many of a phrase's words the run reads; 0 for all."""
        return self.method.max_words(self.features)

    def identity(self) -> dict[str, Any]:
        """Return the fields that must agree for two runs to be the same one."""
        fields = self.model_dump(include={"recipe", "rows_sha256", "code_sha256"})
        fields["started_from"] = self.started_from and self.started_from.weights_sha256
        return fields | self.features.identity() | {"experts": [expert.key for expert in self.features.experts]}


class RunFolder:
    """A run's folder with its record. `Run` adds the weights and all else."""

    def __init__(self, path: PathLike) -> None:
        self.path = run_folder(path)
        self.record = RunRecord.read(self.path)

    def models(self) -> FeatureSettings:
        """Return the run's feature settings, with an export's models found where it now lies."""

        def locate(model: ModelSettings) -> str:
            return str(self.path.resolve() / model.source) if model.source.startswith(WITHIN_RUN) else model.source

        return self.record.features.with_sources(locate)


def run_folder(path: PathLike) -> Path:
    """Return the folder that a RUN argument names. A run of the user's own that is called "pretrained" comes first."""
    if str(path) != PRETRAINED:
        return local_path(path)
    if RunRecord.is_in(path):
        logger.warning(f"Using the run in ./{PRETRAINED}. Rename it to get the head that comes with arca.")
        return Path(path)
    return PRETRAINED_FOLDER
