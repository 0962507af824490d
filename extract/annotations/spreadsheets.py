"""The project's own format as a table: in CSV, or in the sheets of an Excel or OpenDocument workbook."""

import csv
import json
import logging
import re
from ast import literal_eval
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

from arca.cache.errors import ArcaError, printable
from arca.cache.records import parse_json
from arca.extract.annotations import own
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.rows import NO_SPLIT, Fields, ParsedFile
from arca.extract.photos.decoding import SUFFIXES

logger = logging.getLogger(__name__)

Cell = str | float  # only a workbook tells numbers from text
Line = tuple[str, Sequence[Cell]]  # a place in the file, and the cells there

TITLE_LINES = 50  # the header is among this many
NO_HEADER = 'A table needs a header with "image" and "text".'
UNNAMED = "(unnamed)"
ALWAYS_TEXT = (*own.REQUIRED, *own.OTHER_NAMES, "dataset")
JSON_CELLS = {*own.LISTS, "segmentation"}
NO_VALUE = {"-", "na", "n/a", "#n/a", "nan", "none", "null"}
FORMULA = re.compile(r"['\s]*[-=+@]")  # the start of text that a spreadsheet would run
GUARD = re.compile(f"^'(?={FORMULA.pattern})")  # written before such text
MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")

DELIMITERS = ",;\t|"


Sheets = dict[str, list[list[Cell]]]  # by name


def read_table(path: Path, lines: Sequence[Line], usual_mark: str | None = None, split: str = NO_SPLIT) -> ParsedFile:
    """Make rows from a table's lines, of which the first is the header.

    `usual_mark` is the decimal mark where the numbers do not show it, and `split` is for the rows that name none.
    """
    (_, header), *rows = lines
    keys = [own.plain_key(str(cell)) for cell in header]
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise ArcaError(f'{path} has two columns named "{twice[0]}". Remove or rename one.')
    box = own.box_keys(tuple(keys))
    if "bbox" in keys and box and box.keys != own.SIDES[0]:  # the others may be a point's, or the photo's
        box = None
    if not box and "bbox" not in keys and (layout := own.partial_layout(keys)):
        raise ArcaError(f"{path} has only some of the columns {', '.join(layout)}. A box needs all four.")
    number_keys = {"score", "presence", *(box.keys if box else ())}
    # Files that were joined end to end repeat their header.
    rows = [(place, cells) for place, cells in rows if any(cells) and not _is_header(cells, keys)]
    numbers = {cell for _, cells in rows for key, cell in zip(keys, cells, strict=False) if key in number_keys}
    mark = _decimal_mark((each for each in numbers if isinstance(each, str)), usual_mark)

    def to_record(cells: Sequence[Cell]) -> Fields:
        record = _record(keys, cells)
        for key in record.keys() & number_keys:
            record[key] = _number(key, record[key], mark)
        for key in record.keys() & JSON_CELLS:
            record[key] = _json(key, record[key])
        if box and (bbox := box.take_box(record)):
            record["bbox"] = bbox
        elif "bbox" in record:  # as pandas writes a list
            listed = str(record["bbox"]).strip("[]()").split(",")
            record["bbox"] = [_number("bbox", cell.strip(), mark) for cell in listed]
        return dict.fromkeys(["bbox", UNNAMED, *filter(None, keys)]) | record

    return own.read_records(path, rows, to_record, split)


def _is_header(cells: Sequence[Cell], keys: list[str]) -> bool:
    return own.plain_key(str(cells[0])) == keys[0] and [own.plain_key(str(cell)) for cell in cells] == keys


def _decimal_mark(numbers: Iterable[str], usual_mark: str | None) -> str | None:
    """Return the decimal mark that a file's numbers show, or None if they disagree. 1,234 alone could be either."""
    marks = {mark for number in numbers if not MAYBE_THOUSANDS.fullmatch(number) for mark in ".," if mark in number}
    if marks:
        return marks.pop() if len(marks) == 1 else None
    return usual_mark


def _record(keys: list[str], cells: Sequence[Cell]) -> Fields:
    """Return a line's cells that have a value, by key."""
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
        elif key == "bboxes" and cell.casefold() == "none":
            raise ValueError(f"bboxes: for {cell}, write [] if there is no target, or nothing if that is not known")
    return record


def _json(key: str, cell: Cell) -> Any:
    """Parse a cell that holds a list or an object, as JSON or as pandas writes it."""
    text = str(cell)
    with suppress(ValueError):
        return parse_json(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        return parse_json(json.dumps(literal_eval(text)))  # which turns tuples into lists
    raise ValueError(f"{key}: {text!r:.60} is not JSON; write lists in brackets, with commas and decimal points")


def _number(key: str, cell: Cell, mark: str | None) -> float:
    """Parse a cell as a number, and refuse one in which a mark may separate thousands."""
    if not isinstance(cell, str):
        return cell
    if MAYBE_THOUSANDS.fullmatch(cell) and not (mark and mark in cell):
        raise ValueError(f"{key}: the mark in {cell} may be decimal, or may separate thousands; write it without")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"{key}: {cell!r:.60} is not a plain number") from None


def read_csv(path: Path, text: str) -> ParsedFile:
    """Read CSV as any spreadsheet saves it: with any common separator, and perhaps a title above the header."""
    lines = StringIO(text).readlines()
    above, delimiter = _find_csv_header(path, lines)
    return read_table(path, list(_csv_cells(path, lines, above, delimiter)), "." if delimiter == "," else None)


def _find_csv_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return how many lines stand above the header, and what separates its cells."""
    for above, line in enumerate(lines[:TITLE_LINES]):
        for delimiter in DELIMITERS:
            if own.has_own_keys(cell.strip().strip('"') for cell in line.split(delimiter)):
                return above, delimiter
    raise ArcaError(f"{path} is in no format that arca reads. {NO_HEADER}")


def _csv_cells(path: Path, lines: list[str], above: int, delimiter: str) -> Iterator[Line]:
    """Yield each line's place and cells, from the header on."""
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            last = above + reader.line_num
            if last > line and _has_swallowed_rows(cells, delimiter):
                raise csv.Error(f"one cell runs on to line {last}, and seems to have swallowed other rows")
            yield f"line {line}", list(map(str.strip, cells))
            line = last + 1
    except csv.Error as error:
        raise ArcaError(f"{path}, line {line}: {error}. Check the quotation marks.") from None


def _has_swallowed_rows(cells: list[str], delimiter: str) -> bool:
    """Tell whether two stray quotation marks seem to have made one cell of the rows between them.

    A real phrase on several lines names no photo. Where photos' names have no telling ending, any such cell with a
    separator in it is in doubt.
    """
    long_cells = [cell for cell in cells if "\n" in cell and delimiter in cell]
    pieces = [piece for cell in long_cells for piece in re.split(f"[\n{delimiter}]", cell)]
    return bool(pieces) and (any(map(_names_photo, pieces)) or not any(map(_names_photo, cells)))


def _names_photo(text: str) -> bool:
    return text.strip(' "').lower().endswith(SUFFIXES)


def load_sheets(path: Path) -> Sheets:
    """Read the cells of each of a workbook's sheets. A hidden sheet is left empty."""
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        visible = {each.name for each in sheets if each.visible == SheetVisibleEnum.Visible}
        return {each.name: _sheet_cells(workbook, each.name) if each.name in visible else [] for each in sheets}


def read_sheets(path: Path, sheets: Sheets) -> ParsedFile:
    """Make rows from every sheet with a header. A sheet's name, such as val, is the split of rows that name none."""
    parts, passed_over = [], []
    for name, rows in sheets.items():
        headers = [place for place, cells in enumerate(rows[:TITLE_LINES]) if own.has_own_keys(map(str, cells))]
        if not headers:
            passed_over.append(name)
            continue
        lines = [(f"{name} row {number}", cells) for number, cells in enumerate(rows, 1)][headers[0] :]
        splits = splits_in(name)
        table = read_table(path, lines, split=min(splits) if len(splits) == 1 else NO_SPLIT)
        if len(splits) > 1 and any(row.split == NO_SPLIT for row in table.rows):
            raise ArcaError(
                f"In {path}, the sheet {name} is named for two splits. Give its rows a split, or rename it."
            )
        parts.append(table)
    if not parts:
        raise ArcaError(f"{path} has no sheet that arca reads. {NO_HEADER}")
    if passed_over:
        names = printable(", ".join(passed_over))
        logger.warning(f"{printable(str(path))}: passing over sheets that are hidden or have no header: {names}.")
    return ParsedFile.join(parts)


def _sheet_cells(workbook: CalamineWorkbook, name: str) -> list[list[Cell]]:
    """Read one sheet. A merged cell's value stands in each of its rows."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument they stay blank, as in CSV
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    rows = [list(map(_sheet_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _sheet_cell(value: object) -> Cell:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else str(value).strip()
