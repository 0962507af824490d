"""The one row type that every annotation format is read into."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from arca.cache.errors import explain
from arca.cache.outlines import Outline, decode_outlines
from arca.cache.tables import TRAIN
from arca.extract.text.tokens import WORD

NO_DATASET = "default"
NO_SPLIT = ""  # of a row that names none, until its file decides
LONGEST_TEXT = 10_000  # characters, of a phrase or a name
LONGEST_ROW = 1_000_000  # characters, of a line
SPELLINGS = {"testa": "testA", "testb": "testB", "testc": "testC", "training": TRAIN, "validation": "val"}
Fields = dict[str, Any]


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


@lru_cache
def _plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _storable(name)).split()).rstrip(".")


@lru_cache
def split_name(name: str) -> str:
    """Return a split's standard spelling, such as val for "Validation"."""
    name = _plain_name(name).casefold()
    return SPELLINGS.get(re.sub(r"[\s_-]", "", name), name)


def _has_a_word(text: str) -> str:
    if not WORD.search(text):
        raise ValueError("has no word in it")
    return text


def _has_four_numbers(bbox: Any) -> Any:
    if not (isinstance(bbox, list | tuple) and len(bbox) == 4):
        raise ValueError(f"should be [x, y, width, height], not {bbox!r:.60}")
    return bbox


def _is_a_list_of_boxes(bboxes: Any) -> Any:
    if not (isinstance(bboxes, list | tuple) and all(isinstance(bbox, list | tuple) for bbox in bboxes)):
        raise ValueError(f"should be a list of boxes, such as [[x, y, width, height]] or [], not {bboxes!r:.60}")
    return bboxes


def _has_an_area(bbox: tuple[float, ...]) -> tuple[float, ...]:
    if bbox[2] <= 0 or bbox[3] <= 0:
        raise ValueError(f"the width and height in {list(bbox)} should be above 0")
    if max(bbox) <= 1.01:
        raise ValueError(f"{list(bbox)} looks like fractions of the photo; give pixels")
    return bbox


Box = Annotated[tuple[float, float, float, float], BeforeValidator(_has_four_numbers), AfterValidator(_has_an_area)]
Boxes = Annotated[tuple[Box, ...], BeforeValidator(_is_a_list_of_boxes)]
ShortEnough = Annotated[str, Field(max_length=LONGEST_TEXT)]
Text = Annotated[ShortEnough, AfterValidator(_storable)]


@dataclass(slots=True, config=ConfigDict(allow_inf_nan=False))
class Row:
    """A row is one phrase about one photo, with its boxes if those are known. Its fields are checked when it is made.

    A single box is always in `bbox`, however it was given, so `bboxes` holds none or several.
    """

    place: str  # in its file, such as "line 3"
    image: Annotated[Text, Field(min_length=1)]
    text: Annotated[Text, AfterValidator(_has_a_word)] | None  # None for a photo that came without annotations
    bbox: Box | None = None  # x, y, width, height
    split: Annotated[ShortEnough, AfterValidator(split_name)] = TRAIN
    dataset: Annotated[ShortEnough, AfterValidator(_plain_name)] = NO_DATASET
    score: float | None = None  # marks the row as a prediction
    file: str = ""  # that it was read from
    folder: str = ""  # in which to look for the photo first
    # Only the published formats give these.
    published: bool = False
    scheme: str = ""  # who split the data set, where several have: unc, umd, google, berkeley
    photo_size: tuple[PositiveInt, PositiveInt] | None = None  # of the copy that the box was drawn on
    bboxes: Boxes | None = None
    segmentation: str = ""  # JSON text, which `outlines` reads
    # Only predictions give these.
    scores: tuple[float, ...] | None = None  # of `bboxes`; the best of them becomes `score`
    matches: Boxes | None = None  # the whole answer, where `bbox` is the best single guess
    presence: float | None = None
    is_edited: bool = False  # whether someone has plainly added or removed predicted boxes

    def __post_init__(self) -> None:
        if self.bboxes is not None:
            if self.bbox and self.bboxes != (self.bbox,):
                raise ValueError('"bbox" and "bboxes" disagree; keep one of them')
            if len(self.bboxes) == 1:
                self.bbox, self.bboxes = self.bboxes[0], None
        if self.scores is not None:
            self.is_edited = len(self.scores) != len(self.boxes)
            if self.score is None:
                self.score = max(self.scores, default=0.0)

    @property
    def boxes(self) -> tuple[Box, ...]:
        """All of the row's boxes, from `bbox` or `bboxes`."""
        return (self.bbox,) if self.bbox else self.bboxes or ()

    @property
    def outlines(self) -> list[Outline]:
        """The outlines of the row's targets, whose union is its mask."""
        return decode_outlines(self.segmentation)

    @property
    def origin(self) -> str:
        """The row's file and its place there, for messages."""
        return f"{self.file}, {self.place}" if self.file else self.place


class ParsedFile(NamedTuple):
    """The rows that were read from a file, and what is wrong with those that could not be."""

    rows: list[Row]
    problems: list[str]  # a line for each row that cannot be used

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls([row for part in parts for row in part.rows], [line for part in parts for line in part.problems])


def make_rows(
    path: Path, entries: Iterable[tuple[str, Any]], to_fields: Callable[[Any], Iterable[Fields]], **shared: Any
) -> ParsedFile:
    """Make and check a file's rows, and collect a problem for each that is faulty.

    `entries` pairs each place in the file with what stands there, and `to_fields` gives the fields of one entry's rows.
    All rows get the fields in `shared`.
    """
    rows, problems = [], []
    shared["file"] = str(path)
    validate = TypeAdapter(Row).validator.validate_python
    for place, entry in entries:
        try:
            described = list(to_fields(entry))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            problems.append(f"{path}, {place}: {f'{error} is missing' if isinstance(error, KeyError) else error}")
            continue
        if not described:
            problems.append(f"{path}, {place}: it has no sentences")
        for fields in described:
            try:
                rows.append(validate({**shared, **fields, "place": place}))
            except ValidationError as error:
                problems.append(f"{path}, {place}: {explain(error)}")
    return ParsedFile(rows, problems)


def numbered(entries: Iterable[Any], unit: str = "entry") -> Iterable[tuple[str, Any]]:
    """Pair each entry with its place for messages, such as "line 3"."""
    return ((f"{unit} {number}", entry) for number, entry in enumerate(entries, 1))
