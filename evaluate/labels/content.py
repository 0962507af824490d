"""What a file of labels holds, whatever its format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from arca.cache.outlines import RunLengths
from arca.evaluate.prediction.results import Box


class LabelledBox(NamedTuple):
    """A predicted box, with its mask if masks were asked for."""

    bbox: Box
    score: float
    mask: RunLengths | None = None


class Label(NamedTuple):
    """The answer to one phrase on one photo."""

    row: Mapping[str, Any]  # in the project's own format
    size: Sequence[int]  # the photo's width and height
    category: int  # a position in `Labels.classes`
    boxes: Sequence[LabelledBox]

    @property
    def image(self) -> str:
        return self.row["image"]


class Labels(NamedTuple):
    """All that is to be written. The labels are read one at a time, so that they need not fit in memory."""

    classes: Sequence[str]
    columns: Sequence[str]  # of a table
    in_order: Callable[[], Iterable[Label]]
    by_photo: Callable[[], Iterable[Sequence[Label]]]
