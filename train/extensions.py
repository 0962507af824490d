"""A researcher's own loss or module, in one file that is named on the command line."""

import runpy
import sys
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from arca.cache import ArcaError
from arca.cache.files import PathLike, file_digest
from arca.cache.records import Record
from arca.train.model.arca.batches import Batch, SceneFeatures
from arca.train.recipes import ArcaRecipe
from arca.train.records import ExtensionRecord

if TYPE_CHECKING:
    from arca.train.model.arca.similarities import Encoding


class Extension(nn.Module):
    """A user's addition to ARCA's head or loss, whose parameters train with the head's.

    Subclass this, and override either hook or both.
    """

    class Settings(Record):
        """Typed fields with defaults. `--set`, `--config` and `--vary` take them beside the recipe's."""

    def __init__(self, recipe: ArcaRecipe, settings: Any) -> None:
        super().__init__()
        self.recipe, self.settings = recipe, settings

    def anchors(self, routed: Tensor, scenes: SceneFeatures) -> Tensor:
        """Change ã [P, K, D] before the enhancer and the relation encoder read it."""
        return routed

    def losses(self, encoding: Encoding, batch: Batch) -> dict[str, Tensor]:
        """Return scalars to add to the loss, by name."""
        return {}


class ExtensionFile(NamedTuple):
    """An extension's class, loaded from its file."""

    extension: type[Extension]
    record: ExtensionRecord


def load_extension(file: PathLike) -> ExtensionFile:
    """Run an extension's file. Only one that the user names comes here, never one that a run names."""
    path = Path(file).resolve()
    if not path.is_file():
        raise ArcaError(f"The extension {file} does not exist.")
    sha256 = file_digest(path)
    sys.path.append(str(path.parent))  # for its own helpers
    try:
        defined = runpy.run_path(str(path), run_name="arca_extension").values()
    except Exception as error:
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise ArcaError(f"{file}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    subclasses = [each for each in defined if isinstance(each, type) and issubclass(each, Extension)]
    if len(found := [each for each in subclasses if each.__module__ == "arca_extension"]) != 1:
        raise ArcaError(f"{file} should define one subclass of arca.train.Extension, not {len(found)}.")
    if not issubclass(found[0].Settings, Record):
        raise ArcaError(f"In {file}, write: class Settings(Extension.Settings)")
    if taken := sorted(found[0].Settings.model_fields.keys() & ArcaRecipe.model_fields.keys()):
        raise ArcaError(f"{file} has the settings {', '.join(taken)}, which the recipe has too. Rename them.")
    changes_the_head = found[0].anchors is not Extension.anchors
    return ExtensionFile(found[0], ExtensionRecord(file=str(path), sha256=sha256, changes_the_head=changes_the_head))


def settings_of(file: ExtensionFile | None) -> type[Record]:
    return (file.extension if file else Extension).Settings
