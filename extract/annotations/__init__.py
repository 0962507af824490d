"""Reading annotation files, in the project's own format or as the data sets were published, into rows."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.extract.annotations.names import fill_splits
from arca.extract.annotations.recognition import files_at, read_file
from arca.extract.annotations.rows import Row
from arca.extract.runtime.collector import without_cycle_collection

__all__ = ["Row", "read_annotations"]

logger = logging.getLogger(__name__)


@without_cycle_collection()
def read_annotations(paths: Iterable[PathLike]) -> list[Row]:
    """Read the rows of all files and data set folders, in order. A file that is named twice is read once."""
    files = {file.resolve(): file for path in paths for file in files_at(Path(path))}
    by_file = {file: _usable_rows(file) for file in files.values()}
    fill_splits(by_file)
    _require_distinct_splits(by_file)
    return _keep_schemes_apart([row for rows in by_file.values() for row in rows])


def _usable_rows(path: Path) -> list[Row]:
    """Read one file's rows. Faulty rows are an error in a user's own file, and are left out of a published one."""
    rows, problems = read_file(path)
    count = f"{len(problems):,} of {len(rows) + len(problems):,} rows in {path} cannot be used"
    if problems and rows and rows[0].published:
        logger.warning(f"{count}, and are left out.{listing(problems)}")
    elif problems:
        raise ArcaError(f"{count}. Mend or remove them.{listing(problems)}")
    if not rows:
        raise ArcaError(f"{path} has no rows.")
    return rows


def _require_distinct_splits(by_file: Mapping[Path, list[Row]]) -> None:
    """Refuse two published files that hold the same split of the same data set.

    Two data sets that were taken for one would leak into each other. Only parquet spreads a split over files.
    """
    sources: dict[tuple[str, str, str], Path] = {}
    for file, rows in by_file.items():
        for dataset, scheme, split in {(row.dataset, row.scheme, row.split) for row in rows if row.published}:
            first = sources.setdefault((dataset, scheme, split), file)
            if first != file and not (first.parent == file.parent and file.suffix == ".parquet"):
                raise ArcaError(
                    f"{first} and {file} both hold the split '{split}' of '{dataset}'. "
                    "Name one of them or, if they are two data sets, name each file or folder after its own."
                )


def _keep_schemes_apart(rows: list[Row]) -> list[Row]:
    """Rename a data set that comes in several split schemes after each, as one's train holds another's val."""
    schemes = defaultdict(set)
    for row in rows:
        schemes[row.dataset].add(row.scheme)
    mixed = {dataset for dataset, names in schemes.items() if len(names - {""}) > 1}
    for row in rows:
        if row.scheme and row.dataset in mixed:
            row.dataset += f"-{row.scheme}"
    return rows
