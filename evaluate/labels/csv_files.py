"""Writing CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from io import StringIO
from pathlib import Path
from typing import Any

from arca.cache.files import publish
from arca.extract.annotations.spreadsheets import FORMULA


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(content := StringIO()).writerows(map(_inert, row) for row in rows)
    # Excel takes a file for UTF-8 only if it begins with a byte order mark. ASCII needs none.
    text = content.getvalue()
    publish(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
