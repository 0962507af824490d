"""The project's own format: a record for each phrase, whether a line of JSON or a row of a table."""

import logging
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from arca.extract.annotations.rows import Fields, Reading, make_rows, numbered

logger = logging.getLogger(__name__)

REQUIRED = ("image", "text")
KEYS = {*REQUIRED, "bbox", "split", "dataset", "score"}


def read_records(path: Path, entries: Iterable[tuple[str, Any]], parse: Callable[[Any], Any] = dict) -> Reading:
    ignored: set[str] = set()

    def to_fields(entry: Any) -> list[Fields]:
        fields = _fields(parse(entry))
        for key in fields.keys() - KEYS:
            ignored.add(key)
            del fields[key]
        return [fields]

    reading = make_rows(path, entries, to_fields)
    if ignored:
        logger.warning("%s: ignoring the keys %s.", path, ", ".join(sorted(ignored)))
    return reading


def read_json_lines(path: Path, text: str) -> Reading:
    lines = ((place, line) for place, line in numbered(text.split("\n"), "line") if line.strip())
    return read_records(path, lines, _parse_line)


def has_own_keys(keys: Iterable[str]) -> bool:
    return set(REQUIRED) <= set(map(plain_key, keys))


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
    fields = {plain_key(key): value for key, value in record.items() if not _is_blank(value)}
    for key in REQUIRED:
        if key not in fields:
            raise ValueError(f'"{key}" is missing or empty')
    if "split" not in fields and (misspelt := next(filter(_resembles_split, fields), None)):
        raise ValueError(f'rename "{misspelt}" to "split", or this row would be trained on')
    return fields


@cache
def _resembles_split(key: str) -> bool:
    return (
        "split" in key or key in {"set", "subset", "partition"} or bool(get_close_matches(key, ["split"], cutoff=0.8))
    )


def _is_blank(value: Any) -> bool:
    """The ways in which tables are exported without a value. Only NaN differs from itself."""
    return not value.strip() if isinstance(value, str) else value is None or value == [] or value != value
