"""The project's own format: a record for each phrase, whether a line of JSON or a row of a table."""

import logging
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from arca.cache.errors import printable
from arca.cache.tables import TRAIN
from arca.extract.annotations.box_keys import box_keys
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.rows import NO_SPLIT, Fields, Reading, make_rows, numbered, split_name

logger = logging.getLogger(__name__)

REQUIRED = ("image", "text")
KEYS = {*REQUIRED, "bbox", "split", "dataset", "score"}
# Other tools, such as Hugging Face's, call the columns by these names.
OTHER_NAMES = {"file_name": "image", "file name": "image", "filename": "image", "caption": "text"}


def read_records(
    path: Path, entries: Iterable[tuple[str, Any]], parse: Callable[[Any], Any] = dict, split: str = NO_SPLIT
) -> Reading:
    """`split` is for the rows that name none."""
    ignored: set[str] = set()
    split_above, keys_above, named = TRAIN, set[str](), {split} if split else splits_in(path.stem)

    def to_fields(entry: Any) -> list[Fields]:
        nonlocal split_above, keys_above
        record = {plain_key(key): value for key, value in parse(entry).items()}
        fields = _fields(record)
        # Merged cells are saved as blanks below their value, and stay so if the table is exported as JSON.
        may_be_merged, keys_above = "split" in record and record.keys() == keys_above, set(record)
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

    reading = make_rows(path, entries, to_fields, split=split)
    if ignored:
        logger.warning(printable(f"{path}: ignoring the keys {', '.join(sorted(ignored))}."))
    return reading


def read_json_lines(path: Path, text: str) -> Reading:
    lines = ((place, line) for place, line in numbered(text.split("\n"), "line") if line.strip())
    return read_records(path, lines, _parse_line)


def has_own_keys(keys: Iterable[str]) -> bool:
    return set(REQUIRED) <= {OTHER_NAMES.get(key, key) for key in map(plain_key, keys)}


@lru_cache
def plain_key(key: str) -> str:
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
    fields = {key: value for key, value in record.items() if not _is_blank(value)}
    for other, key in OTHER_NAMES.items():
        if other in fields and key not in record:
            fields[key] = fields.pop(other)
    for key in REQUIRED:
        if key not in fields:
            raise ValueError(f'"{key}" is missing or empty')
    if "split" not in fields and (misspelt := next(filter(_resembles_split, fields), None)):
        raise ValueError(f'rename "{misspelt}" to "split", or this row would be trained on')
    if isinstance(named := fields.get("bbox"), dict) and (keys := box_keys(tuple(named))):
        fields["bbox"] = keys.take_box(named)
    elif "bbox" not in record and (keys := box_keys(tuple(record))):
        fields["bbox"] = keys.take_box(fields)
    return fields


@cache
def _resembles_split(key: str) -> bool:
    return (
        "split" in key or key in {"set", "subset", "partition"} or bool(get_close_matches(key, ["split"], cutoff=0.8))
    )


def _is_blank(value: Any) -> bool:
    """The ways in which tables are exported without a value. Only NaN differs from itself."""
    return not value.strip() if isinstance(value, str) else value is None or value == [] or value != value
