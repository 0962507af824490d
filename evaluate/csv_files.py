"""Writing CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from io import StringIO
from pathlib import Path
from typing import Any

from arca.cache.files import publish

FORMULA_STARTS = tuple("=+-@")


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(content := StringIO()).writerows(map(_inert, row) for row in rows)
    publish(path, content.getvalue())


def _inert(cell: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
