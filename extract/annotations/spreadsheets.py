"""The project's own format as a table, whether that was saved as CSV or as a workbook's sheet."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from arca.cache import ArcaError
from arca.extract.annotations.box_keys import SIDES, box_keys, partial_layout
from arca.extract.annotations.own import OTHER_NAMES, REQUIRED, plain_key, read_records
from arca.extract.annotations.rows import NO_SPLIT, Fields, Reading

Cell = str | float  # only a workbook tells numbers from text
Line = tuple[str, Sequence[Cell]]  # a place in the file, and the cells there

TITLE_LINES = 50  # the header is among this many
NO_HEADER = 'A table needs a header with "image" and "text".'
UNNAMED = "(unnamed)"
ALWAYS_TEXT = (*REQUIRED, *OTHER_NAMES, "dataset")
NO_VALUE = {"-", "na", "n/a", "#n/a", "nan", "none", "null"}
FORMULA = re.compile(r"['\s]*[-=+@]")  # the start of text that a spreadsheet would run
GUARD = re.compile(f"^'(?={FORMULA.pattern})")  # written before such text
MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def read_table(path: Path, lines: Sequence[Line], usual_mark: str | None = None, split: str = NO_SPLIT) -> Reading:
    """The first line is the header. `usual_mark` is the decimal mark where the numbers do not show it."""
    (_, header), *rows = lines
    keys = [plain_key(str(cell)) for cell in header]
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise ArcaError(f'{path} has two columns named "{twice[0]}". Remove or rename one.')
    box = box_keys(tuple(keys))
    if "bbox" in keys and box and box.keys != SIDES[0]:  # the others may be a point's, or the photo's
        box = None
    if not box and "bbox" not in keys and (layout := partial_layout(keys)):
        raise ArcaError(f"{path} has only some of the columns {', '.join(layout)}. A box needs all four.")
    number_keys = {"score", *(box.keys if box else ())}
    # Files that were joined end to end repeat their header.
    rows = [(place, cells) for place, cells in rows if any(cells) and not _is_header(cells, keys)]
    numbers = {cell for _, cells in rows for key, cell in zip(keys, cells, strict=False) if key in number_keys}
    mark = _decimal_mark((each for each in numbers if isinstance(each, str)), usual_mark)

    def to_record(cells: Sequence[Cell]) -> Fields:
        record = _record(keys, cells)
        for key in record.keys() & number_keys:
            record[key] = _number(key, record[key], mark)
        if box and (bbox := box.take_box(record)):
            record["bbox"] = bbox
        elif "bbox" in record:  # as pandas writes a list
            listed = str(record["bbox"]).strip("[]()").split(",")
            record["bbox"] = [_number("bbox", cell.strip(), mark) for cell in listed]
        return dict.fromkeys(["bbox", UNNAMED, *filter(None, keys)]) | record

    return read_records(path, rows, to_record, split)


def _is_header(cells: Sequence[Cell], keys: list[str]) -> bool:
    return plain_key(str(cells[0])) == keys[0] and [plain_key(str(cell)) for cell in cells] == keys


def _decimal_mark(numbers: Iterable[str], usual_mark: str | None) -> str | None:
    """As the file's other numbers show it. Without them, 1,234 could be either of two."""
    marks = {mark for number in numbers if not MAYBE_THOUSANDS.fullmatch(number) for mark in ".," if mark in number}
    if marks:
        return marks.pop() if len(marks) == 1 else None
    return usual_mark


def _record(keys: list[str], cells: Sequence[Cell]) -> Fields:
    """The cells that have a value, by key."""
    if any(cells[len(keys) :]):
        raise ValueError(f"{len(cells)} cells under {len(keys)} headers; quote a cell that holds the separator")
    if not {"split", "dataset"}.isdisjoint(keys[len(cells) :]):  # it may be cut off, or shifted by a separator
        raise ValueError(f"{len(cells)} cells under {len(keys)} headers; give every cell, even if it is empty")
    record: Fields = {}
    for key, cell in zip(keys, cells, strict=False):
        if not isinstance(cell, str):
            record[key or UNNAMED] = f"{cell:.15g}" if key in (*ALWAYS_TEXT, "split") else cell
        elif cell and (key in ALWAYS_TEXT or cell.casefold() not in NO_VALUE):
            record[key or UNNAMED] = GUARD.sub("", cell) if cell.startswith("'") else cell
    return record


def _number(key: str, cell: Cell, mark: str | None) -> float:
    if not isinstance(cell, str):
        return cell
    if MAYBE_THOUSANDS.fullmatch(cell) and not (mark and mark in cell):
        raise ValueError(f"{key}: the mark in {cell} may be decimal, or may separate thousands; write it without")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"{key}: {cell!r:.60} is not a plain number") from None
