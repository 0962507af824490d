"""The one row type that every annotation format is read into."""

import unicodedata
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from arca.cache.tables import TRAIN
from arca.extract.text.tokens import WORD

NO_DATASET = "default"
OFFICIAL_SPELLINGS = {"testa": "testA", "testb": "testB"}


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


Text = Annotated[str, AfterValidator(_storable)]


@dataclass(frozen=True, slots=True, config=ConfigDict(allow_inf_nan=False))
class Row:
    origin: str  # the file and line, for messages
    image: Annotated[Text, Field(min_length=1)]
    text: Text | None  # None for a photo that came without annotations
    bbox: tuple[float, float, float, float] | None = None  # x, y, width, height
    split: Text = TRAIN
    dataset: Text = NO_DATASET
    score: float | None = None  # marks the box as a prediction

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
        name = unicodedata.normalize("NFKC", name).strip().rstrip(".").casefold()
        return OFFICIAL_SPELLINGS.get(name, name)
