"""The project's own format as CSV, however a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import partial
from io import StringIO
from itertools import islice
from pathlib import Path

from arca.cache import ArcaError
from arca.extract.annotations.own import REQUIRED, has_own_keys, plain_key, read_records
from arca.extract.annotations.rows import Fields, Reading

DELIMITERS = ",;\t|"
TITLE_LINES = 50  # the header is among this many
BOX = ("x", "y", "w", "h")
NUMBERS = (*BOX, "score")
ALWAYS_TEXT = (*REQUIRED, "dataset")
NO_VALUE = {"-", "na", "n/a", "#n/a", "nan", "none", "null"}
GUARD = re.compile(r"^'(?=\s*[-=+@])")  # written before text that a spreadsheet would take for a formula
MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def read_csv(path: Path, text: str) -> Reading:
    lines = StringIO(text).readlines()
    above, delimiter = _find_header(path, lines)
    (_, header), *rows = _table(path, lines, above, delimiter)
    keys = list(map(plain_key, header))
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise ArcaError(f'{path} has two columns named "{twice[0]}". Remove or rename one.')
    if 0 < len(set(BOX) & set(keys)) < len(BOX):
        raise ArcaError(f"{path} has only some of the columns {', '.join(BOX)}. A box needs all four.")
    # Files that were joined end to end repeat their header.
    rows = [(place, cells) for place, cells in rows if any(cells) and not _is_header(cells, keys)]
    numbers = {cell for _, cells in rows for key, cell in zip(keys, cells, strict=False) if key in NUMBERS}
    return read_records(path, rows, partial(_record, keys, _decimal_mark(numbers, delimiter)))


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """How many lines stand above it, and what separates its cells."""
    for above, line in enumerate(islice(lines, TITLE_LINES)):
        for delimiter in DELIMITERS:
            if has_own_keys(cell.strip().strip('"') for cell in line.split(delimiter)):
                return above, delimiter
    raise ArcaError(f'{path} is in no format that arca reads. A table needs a header with "image" and "text".')


def _is_header(cells: list[str], keys: list[str]) -> bool:
    return plain_key(cells[0]) == keys[0] and list(map(plain_key, cells)) == keys


def _table(path: Path, lines: list[str], above: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader, line = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True), above + 1
    try:
        for cells in reader:
            yield f"line {line}", list(map(str.strip, cells))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ArcaError(f"{path}, line {line}: {error}. Check the quotation marks.") from None


def _decimal_mark(numbers: Iterable[str], delimiter: str) -> str | None:
    """As the file's other numbers show it. Without them, 1,234 could be either of two."""
    marks = {mark for number in numbers if not MAYBE_THOUSANDS.fullmatch(number) for mark in ".," if mark in number}
    if marks:
        return marks.pop() if len(marks) == 1 else None
    return "." if delimiter == "," else None


def _record(keys: list[str], mark: str | None, cells: list[str]) -> Fields:
    if any(cells[len(keys) :]):
        raise ValueError(f"{len(cells)} cells under {len(keys)} headers; quote a cell that holds the separator")
    if not {"split", "dataset"}.isdisjoint(keys[len(cells) :]):  # it may be cut off, or shifted by a separator
        raise ValueError(f"{len(cells)} cells under {len(keys)} headers; give every cell, even if it is empty")
    record: Fields = {}
    for key, written in zip(keys, cells, strict=False):
        cell = GUARD.sub("", written) if written.startswith("'") else written
        if cell and (key in ALWAYS_TEXT or cell.casefold() not in NO_VALUE):
            record[key or "(unnamed)"] = _number(key, cell, mark) if key in NUMBERS else cell
    box = [record.pop(key, None) for key in BOX]
    if None not in box:
        record["bbox"] = box
    elif box != [None] * len(BOX):
        raise ValueError(f"a box needs all of {', '.join(BOX)}")
    elif "bbox" in record:  # as pandas writes a list
        record["bbox"] = [_number("bbox", cell.strip(), mark) for cell in record["bbox"].strip("[]()").split(",")]
    return record


def _number(key: str, cell: str, mark: str | None) -> float:
    if MAYBE_THOUSANDS.fullmatch(cell) and not (mark and mark in cell):
        raise ValueError(f"{key}: the mark in {cell} may be decimal, or may separate thousands; write it without")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"{key}: {cell!r:.60} is not a plain number") from None
