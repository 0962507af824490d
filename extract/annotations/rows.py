"""The one row type that every annotation format is read into."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, ConfigDict, Field, PositiveInt, ValidationError, field_validator
from pydantic.dataclasses import dataclass

from arca.cache.errors import explain
from arca.cache.tables import TRAIN
from arca.extract.text.tokens import WORD

NO_DATASET = "default"
LONGEST_TEXT = 10_000  # characters, of a phrase or a name
LONGEST_ROW = 1_000_000  # characters, of a line
SPELLINGS = {"testa": "testA", "testb": "testB", "testc": "testC", "training": TRAIN, "validation": "val"}
Fields = dict[str, Any]


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


Text = Annotated[str, Field(max_length=LONGEST_TEXT), AfterValidator(_storable)]


@dataclass(frozen=True, slots=True, config=ConfigDict(allow_inf_nan=False))
class Row:
    origin: str  # the file and line, for messages
    image: Annotated[Text, Field(min_length=1)]
    text: Text | None  # None for a photo that came without annotations
    bbox: tuple[float, float, float, float] | None = None  # x, y, width, height
    split: Text = TRAIN
    dataset: Text = NO_DATASET
    score: float | None = None  # marks the box as a prediction
    # Only the published formats give these.
    published: bool = False
    scheme: str = ""  # who split the data set, where several have: unc, umd, google, berkeley
    photo_size: tuple[PositiveInt, PositiveInt] | None = None  # of the copy that the box was drawn on

    def on_file(self, image: str) -> "Row":
        """`dataclasses.replace` would validate all fields again, which takes seconds for a data set."""
        row = object.__new__(Row)
        for name in self.__slots__:
            object.__setattr__(row, name, image if name == "image" else getattr(self, name))
        return row

    @field_validator("text")
    @classmethod
    def _has_a_word(cls, text: str | None) -> str | None:
        if text is not None and not WORD.search(text):
            raise ValueError("has no word in it")
        return text

    @field_validator("bbox", mode="before")
    @classmethod
    def _has_four_numbers(cls, bbox: Any) -> Any:
        if bbox is not None and not (isinstance(bbox, list | tuple) and len(bbox) == 4):
            raise ValueError(f"should be [x, y, width, height], not {bbox!r:.60}")
        return bbox

    @field_validator("bbox")
    @classmethod
    def _has_an_area(cls, bbox: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bbox and min(bbox[2:]) <= 0:
            raise ValueError(f"the width and height in {list(bbox)} should be above 0")
        if bbox and max(bbox) <= 1:
            raise ValueError(f"{list(bbox)} looks like fractions of the photo; give pixels")
        return bbox

    @field_validator("split")
    @classmethod
    def _one_spelling(cls, name: str) -> str:
        return _split_name(name)

    @field_validator("dataset")
    @classmethod
    def _without_slips(cls, name: str) -> str:
        return _plain_name(name)


@lru_cache
def _split_name(name: str) -> str:
    name = _plain_name(name).casefold()
    return SPELLINGS.get(re.sub(r"[\s_-]", "", name), name)


@lru_cache
def _plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).rstrip(".")


class Reading(NamedTuple):
    rows: list[Row]
    problems: list[str]  # a line for each row that cannot be used


def make_rows(
    path: Path, entries: Iterable[tuple[str, Any]], to_fields: Callable[[Any], Iterable[Fields]], **shared: Any
) -> Reading:
    """`entries` pairs each place in a file with what stands there, and `to_fields` gives the rows of one entry."""
    reading, file = Reading([], []), str(path)
    for place, entry in entries:
        origin = f"{file}, {place}"
        try:
            described = list(to_fields(entry))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            reading.problems.append(f"{origin}: {f'{error} is missing' if isinstance(error, KeyError) else error}")
            continue
        for fields in described:
            try:
                reading.rows.append(Row(origin=origin, **shared | fields))
            except ValidationError as error:
                reading.problems.append(f"{origin}: {explain(error)}")
    return reading


def numbered(entries: Iterable[Any], unit: str = "entry") -> Iterable[tuple[str, Any]]:
    return ((f"{unit} {number}", entry) for number, entry in enumerate(entries, 1))
