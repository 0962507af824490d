"""The one row type that every annotation format is read into."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError, field_validator
from pydantic.dataclasses import dataclass

from arca.cache.errors import explain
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
    name = _plain_name(name).casefold()
    return SPELLINGS.get(re.sub(r"[\s_-]", "", name), name)


ShortEnough = Annotated[str, Field(max_length=LONGEST_TEXT)]
Text = Annotated[ShortEnough, AfterValidator(_storable)]


@dataclass(slots=True, config=ConfigDict(allow_inf_nan=False))
class Row:
    origin: str  # the file and line, for messages
    image: Annotated[Text, Field(min_length=1)]
    text: Text | None  # None for a photo that came without annotations
    bbox: tuple[float, float, float, float] | None = None  # x, y, width, height
    split: Annotated[ShortEnough, AfterValidator(split_name)] = TRAIN
    dataset: Annotated[ShortEnough, AfterValidator(_plain_name)] = NO_DATASET
    score: float | None = None  # marks the box as a prediction
    folder: str = ""  # in which to look for the photo first
    # Only the published formats give these.
    published: bool = False
    scheme: str = ""  # who split the data set, where several have: unc, umd, google, berkeley
    photo_size: tuple[PositiveInt, PositiveInt] | None = None  # of the copy that the box was drawn on

    @property
    def file(self) -> str:
        return self.origin.rpartition(", ")[0]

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
        if bbox and (bbox[2] <= 0 or bbox[3] <= 0):
            raise ValueError(f"the width and height in {list(bbox)} should be above 0")
        if bbox and max(bbox) <= 1.01:
            raise ValueError(f"{list(bbox)} looks like fractions of the photo; give pixels")
        return bbox


class Reading(NamedTuple):
    rows: list[Row]
    problems: list[str]  # a line for each row that cannot be used


def make_rows(
    path: Path, entries: Iterable[tuple[str, Any]], to_fields: Callable[[Any], Iterable[Fields]], **shared: Any
) -> Reading:
    """`entries` pairs each place in a file with what stands there, and `to_fields` gives the rows of one entry."""
    reading, file, validate = Reading([], []), str(path), TypeAdapter(Row).validator.validate_python
    for place, entry in entries:
        origin = f"{file}, {place}"
        try:
            described = list(to_fields(entry))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            reading.problems.append(f"{origin}: {f'{error} is missing' if isinstance(error, KeyError) else error}")
            continue
        if not described:
            reading.problems.append(f"{origin}: it has no sentences")
        for fields in described:
            try:
                reading.rows.append(validate({**shared, **fields, "origin": origin}))
            except ValidationError as error:
                reading.problems.append(f"{origin}: {explain(error)}")
    return reading


def numbered(entries: Iterable[Any], unit: str = "entry") -> Iterable[tuple[str, Any]]:
    return ((f"{unit} {number}", entry) for number, entry in enumerate(entries, 1))
