"""Where labels go, and in which format. It is checked before any work is done, and again before it is written."""

from collections.abc import Iterable
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.files import PathLike, local_path
from arca.evaluate.labels.content import Labels
from arca.evaluate.labels.files import require_replaceable
from arca.evaluate.labels.formats import WRITERS, choose_format
from arca.evaluate.labels.yolo import require_distinct_names, require_own_labels
from arca.extract.annotations.corrections import seal

PROGRESS = ".progress"


class Destination:
    """A file, or YOLO's folder, that holds nothing that would be lost by writing labels to it."""

    def __init__(self, out: PathLike, file_format: str | None, masks: bool) -> None:
        self.path = local_path(out)
        self.format = choose_format(self.path, file_format)
        self.is_folder = self.format == "yolo"
        if masks and self.format == "csv":
            raise ArcaError("A mask is too long for a spreadsheet's cell. With --masks, write JSON, COCO or YOLO.")
        self._require_replaceable()

    @property
    def progress_folder(self) -> Path:
        """The hidden folder for work that is not yet written."""
        path = self.path.resolve()
        return path / PROGRESS if self.is_folder else path.with_name(f".{path.name}{PROGRESS}")

    def require_room_for(self, photos: Iterable[str]) -> None:
        """Refuse photos whose names this format cannot keep apart."""
        if self.is_folder:
            require_distinct_names(photos)

    def write(self, labels: Labels) -> None:
        self._require_replaceable()  # Someone may have corrected the earlier labels in the meantime.
        WRITERS[self.format](self.path.resolve(), labels)
        if not self.is_folder:
            seal(self.path)

    def _require_replaceable(self) -> None:
        (require_own_labels if self.is_folder else require_replaceable)(self.path)
