"""The project's own format as JSON Lines."""

import json
import logging
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from arca.cache.errors import ArcaError, explain, listing
from arca.extract.annotations.rows import Row

logger = logging.getLogger(__name__)

REQUIRED = ("image", "text")
KEYS = {*REQUIRED, "bbox", "split", "dataset", "score"}


def read_jsonl(path: Path) -> list[Row]:
    """All rows, or an error that lists the malformed ones."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ArcaError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None
    rows, problems, ignored = [], [], set()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        origin = f"{path}, line {number}"
        try:
            fields = _fields(line)
            ignored |= fields.keys() - KEYS
            rows.append(Row(origin=origin, **{key: fields[key] for key in fields.keys() & KEYS}))
        except ValueError as error:
            problems.append(f"{origin}: {explain(error) if isinstance(error, ValidationError) else error}")
    if problems:
        raise ArcaError(
            'Some rows are malformed. Each line should be one object, such as {"image": "1.jpg", "text": "left dog"}.'
            + listing(problems)
        )
    if ignored:
        logger.warning("%s: ignoring the keys %s.", path, ", ".join(sorted(ignored)))
    return rows


def _fields(line: str) -> dict[str, Any]:
    try:
        parsed = from_json(line)
    except ValueError as error:
        raise ValueError(f"not valid JSON: {str(error).replace('line 1 ', '')}") from None
    if not isinstance(parsed, dict):
        raise ValueError("not a JSON object")
    fields = {key.strip().casefold(): value for key, value in parsed.items() if not _is_blank(value)}
    for key in REQUIRED:
        if key not in fields:
            raise ValueError(f"{json.dumps(key)} is missing or empty")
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
    return value is None or value == [] or value != value or (isinstance(value, str) and not value.strip())
