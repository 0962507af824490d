"""Reading annotation files, in the project's own format or as the data sets were published, into rows."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.extract.annotations.recognition import files_at, read_file
from arca.extract.annotations.rows import Row

__all__ = ["Row", "read_annotations"]

logger = logging.getLogger(__name__)


def read_annotations(paths: Iterable[PathLike]) -> list[Row]:
    """The rows of all files and data set folders, in order. A file that is named twice is read once."""
    files = {file.resolve(): file for path in paths for file in files_at(Path(path))}
    return _keep_schemes_apart([row for file in files.values() for row in _usable_rows(file)])


def _usable_rows(path: Path) -> list[Row]:
    """Users can mend their own file. A published one is not theirs to edit, so its faulty rows are passed over."""
    rows, problems = read_file(path)
    count = f"{len(problems):,} of {len(rows) + len(problems):,} rows in {path} cannot be used"
    if problems and rows and rows[0].published:
        logger.warning(f"{count}, and are left out.{listing(problems)}")
    elif problems:
        raise ArcaError(f"{count}. Mend or remove them.{listing(problems)}")
    if not rows:
        raise ArcaError(f"{path} has no rows.")
    return rows


def _keep_schemes_apart(rows: list[Row]) -> list[Row]:
    """Two split schemes of one data set count as two data sets: each one's train holds the other's val."""
    schemes = defaultdict(set)
    for row in rows:
        schemes[row.dataset].add(row.scheme)
    return [
        replace(row, dataset=f"{row.dataset}-{row.scheme}") if row.scheme and len(schemes[row.dataset]) > 1 else row
        for row in rows
    ]
