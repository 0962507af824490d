"""The cells of CSV, however a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from pathlib import Path

from arca.cache import ArcaError
from arca.extract.annotations.own import has_own_keys
from arca.extract.annotations.rows import Reading
from arca.extract.annotations.spreadsheets import NO_HEADER, TITLE_LINES, Line, read_table
from arca.extract.photos.formats import SUFFIXES

DELIMITERS = ",;\t|"


def read_csv(path: Path, text: str) -> Reading:
    lines = StringIO(text).readlines()
    above, delimiter = _find_header(path, lines)
    return read_table(path, list(_cells(path, lines, above, delimiter)), "." if delimiter == "," else None)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """How many lines stand above it, and what separates its cells."""
    for above, line in enumerate(islice(lines, TITLE_LINES)):
        for delimiter in DELIMITERS:
            if has_own_keys(cell.strip().strip('"') for cell in line.split(delimiter)):
                return above, delimiter
    raise ArcaError(f"{path} is in no format that arca reads. {NO_HEADER}")


def _cells(path: Path, lines: list[str], above: int, delimiter: str) -> Iterator[Line]:
    reader, line = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True), above + 1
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
    """Two stray quotation marks make one cell of all between them. A phrase on several lines names no photo.

    Where photos' names have no telling ending, any such cell with a separator in it is in doubt.
    """
    long_cells = [cell for cell in cells if "\n" in cell and delimiter in cell]
    pieces = [piece for cell in long_cells for piece in re.split(f"[\n{delimiter}]", cell)]
    return bool(pieces) and (any(map(_names_photo, pieces)) or not any(map(_names_photo, cells)))


def _names_photo(text: str) -> bool:
    return text.strip(' "').lower().endswith(SUFFIXES)
