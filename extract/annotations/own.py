"""The project's own format: a record for each phrase, whether a line of JSON or a row of a table."""

import logging
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from arca.cache.errors import printable
from arca.cache.outlines import checked_text
from arca.cache.tables import TRAIN
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.rows import NO_SPLIT, Fields, ParsedFile, make_rows, numbered, split_name

logger = logging.getLogger(__name__)


REQUIRED = ("image", "text")
LISTS = ("bboxes", "scores", "matches")  # Under these keys, an empty list says that there is nothing.
KEYS = {*REQUIRED, *LISTS, "bbox", "segmentation", "split", "dataset", "score", "presence"}
# Other tools, such as Hugging Face's, call the columns by these names.
OTHER_NAMES = {"file_name": "image", "file name": "image", "filename": "image", "caption": "text"}

# Corners come first, since beside them "width" and "height" are the photo's.
CORNERS = [
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
]
SIDES = [(*corner[:2], *sides) for corner in [("x", "y"), *CORNERS] for sides in [("w", "h"), ("width", "height")]]
LAYOUTS = [SIDES[0], *CORNERS, *SIDES[1:]]


def read_records(
    path: Path, entries: Iterable[tuple[str, Any]], parse: Callable[[Any], Any] = dict, split: str = NO_SPLIT
) -> ParsedFile:
    """Make rows from records in the project's own format. `parse` turns an entry into a dict.

    `split` is for the rows that name none.
    """
    ignored: set[str] = set()
    named = {split} if split else splits_in(path.stem)
    split_above, keys_above = TRAIN, set[str]()

    def to_fields(entry: Any) -> list[Fields]:
        nonlocal split_above, keys_above
        record = {plain_key(key): value for key, value in parse(entry).items()}
        fields = _fields(record)
        # Merged cells are saved as blanks below their value, and stay so if the table is exported as JSON.
        may_be_merged = "split" in record and record.keys() == keys_above
        keys_above = set(record)
        if "split" in fields:
            split_above = split_name(str(fields["split"]))
        elif may_be_merged and {split_above} == named:
            fields["split"] = split_above
        elif may_be_merged and split_above != TRAIN:
            raise ValueError(f"the split is blank below '{split_above}', and could be that or {TRAIN}; fill it in")
        for key in fields.keys() - KEYS:
            ignored.add(key)
            del fields[key]
        if "image" not in record:  # Hugging Face's names start from the file's own folder
            fields["folder"] = str(path.parent)
        return [fields | {"text": text} for text in fields["text"]] if isinstance(fields["text"], list) else [fields]

    parsed = make_rows(path, entries, to_fields, split=split)
    if ignored:
        logger.warning(printable(f"{path}: ignoring the keys {', '.join(sorted(ignored))}."))
    return parsed


def read_json_lines(path: Path, text: str) -> ParsedFile:
    """Read JSON Lines. Blank lines are skipped, and each faulty line is a problem of its own."""
    lines = ((place, line) for place, line in numbered(text.split("\n"), "line") if line.strip())
    return read_records(path, lines, _parse_line)


def has_own_keys(keys: Iterable[str]) -> bool:
    """Tell whether the keys include an image and a text, under any of their names."""
    return set(REQUIRED) <= {OTHER_NAMES.get(key, key) for key in map(plain_key, keys)}


@lru_cache
def plain_key(key: str) -> str:
    """Normalise a key's letter case and surrounding spaces."""
    return key.strip().casefold()


def _parse_line(line: str) -> Any:
    try:
        parsed = from_json(line)
    except ValueError as error:
        raise ValueError(f"not valid JSON: {str(error).replace('line 1 ', '')}") from None
    if not isinstance(parsed, dict):
        raise ValueError('not a JSON object, such as {"image": "1.jpg", "text": "left dog"}')
    return parsed


def _fields(record: Fields) -> Fields:
    """Bring a record to the names and the form of `Row`'s fields, and drop its blank values."""
    fields = {key: value for key, value in record.items() if not _is_blank(value) or (key in LISTS and value == [])}
    for other, key in OTHER_NAMES.items():
        if other in fields and key not in record:
            fields[key] = fields.pop(other)
    for key in REQUIRED:
        if key not in fields:
            raise ValueError(f'"{key}" is missing or empty')
    if "split" not in fields and (misspelt := next(filter(_resembles_split, fields), None)):
        raise ValueError(f'rename "{misspelt}" to "split", or this row would be trained on')
    if isinstance(fields.get("bbox"), dict):
        fields["bbox"] = _as_list(fields["bbox"])
    elif "bbox" not in record and (keys := box_keys(tuple(record))):
        fields["bbox"] = keys.take_box(fields)
    if isinstance(fields.get("bboxes"), list):
        fields["bboxes"] = list(map(_as_list, fields["bboxes"]))
    if "matches" in fields:
        fields |= _from_matches(fields)
    if "segmentation" in fields:
        fields["segmentation"] = checked_text(fields["segmentation"])
    return fields


def _as_list(bbox: Any) -> Any:
    """Turn a box that names its numbers, such as {"xmin": 1, ...}, into x, y, width, height."""
    keys = isinstance(bbox, dict) and box_keys(tuple(bbox))
    return keys.take_box(bbox) if keys else bbox


def _from_matches(fields: Fields) -> Fields:
    """Take the boxes of a prediction's `matches`. If it has no others, they are its `bboxes` too."""
    matches = fields["matches"]
    if not (isinstance(matches, list) and all(isinstance(each, dict) and "bbox" in each for each in matches)):
        raise ValueError(f'matches: should be a list such as [{{"bbox": [x, y, width, height]}}], not {matches!r:.60}')
    boxes = [_as_list(each["bbox"]) for each in matches]
    if fields.get("bbox") or "bboxes" in fields:
        return {"matches": boxes}
    return {"matches": None, "bboxes": boxes, "scores": [each.get("score", 1) for each in matches]}


@cache
def _resembles_split(key: str) -> bool:
    is_synonym = "split" in key or key in {"set", "subset", "partition"}
    return is_synonym or bool(get_close_matches(key, ["split"], cutoff=0.8))


def _is_blank(value: Any) -> bool:
    """Tell whether a value is one of the ways in which tables export an empty cell. Only NaN differs from itself."""
    return not value.strip() if isinstance(value, str) else value is None or value == [] or value != value


class BoxKeys(NamedTuple):
    """The four keys or columns that hold a box, and whether the last two are a corner or the sides."""

    keys: tuple[str, ...]
    are_corners: bool

    def take_box(self, fields: Fields) -> list[Any] | None:
        """Remove the four values from `fields`, and return them as x, y, width, height."""
        values = [fields.pop(key, None) for key in self.keys]
        if all(value is None for value in values):
            return None
        if None in values:
            raise ValueError(f"a box needs all of {', '.join(self.keys)}")
        x, y, third, fourth = map(float, values)
        return [x, y, third - x, fourth - y] if self.are_corners else [x, y, third, fourth]


@lru_cache
def box_keys(keys: tuple[str, ...]) -> BoxKeys | None:
    """Find four of the keys that make a box, such as x, y, w, h or xmin, ymin, xmax, ymax."""
    # Beside bbox_width, a plain width is the photo's.
    spellings = {_box_key(key): key for key in sorted(keys, key=lambda key: key.startswith(("bbox", "box")))}
    for layout in LAYOUTS:
        if spellings.keys() >= set(layout):
            return BoxKeys(tuple(spellings[name] for name in layout), layout in CORNERS)
    return None


def partial_layout(keys: Iterable[str]) -> tuple[str, ...] | None:
    """Return the box layout that the keys seem to be part of, if any. A width and a height alone are the photo's."""
    names = set(map(_box_key, keys))
    nearest = max(LAYOUTS, key=lambda layout: len(names.intersection(layout)))
    return nearest if names.intersection(SIDES[0]) or len(names.intersection(nearest)) > 2 else None


def _box_key(key: str) -> str:
    """Normalise a key's spelling, so that x_min, bbox_xmin and "box x min" are the same."""
    return re.sub(r"^b?box|[\s_.-]", "", key.casefold())
