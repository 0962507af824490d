"""The split of rows that name none. A val row that was taken for train would leak, so doubt is an error."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.tables import TRAIN
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.rows import NO_SPLIT, Row

METADATA = "metadata"  # Hugging Face's name for the file in each split's folder


def fill_splits(by_file: Mapping[Path, Sequence[Row]]) -> None:
    """Give such rows, in place, the split in their file's name, and else train.

    The folders in which the files' paths differ count too, as in train/rows.csv and val/rows.csv.
    """
    # Not resolved, since a link's own folder is meant.
    folders = {path: Path(os.path.abspath(path)).parent for path in by_file}  # noqa: PTH100
    for path, rows in by_file.items():
        above = folders[path], *folders[path].parents
        own = [each for each in above if not all(other.is_relative_to(each) for other in folders.values())]
        if not own and path.stem == METADATA:
            own = [folders[path]]
        telling = [path.stem, *(folder.name for folder in own)]
        _fill(rows, path, next(filter(None, map(splits_in, telling)), set()))


def _fill(rows: Sequence[Row], path: Path, named: set[str]) -> None:
    given = {row.split for row in rows}
    if len(named) > 1 and given == {NO_SPLIT}:
        raise ArcaError(
            f'{path} has no "split", and its name mentions {" and ".join(sorted(named))}. Add that key, or rename it.'
        )
    # A file that names other splits by itself is no file of one split, whatever it is called.
    split = named.pop() if len(named) == 1 and given <= {NO_SPLIT, *named} else TRAIN
    for row in rows:
        row.split = row.split or split
