"""The split of rows that name none. A val row that was taken for train would leak, so doubt is an error."""

import os
from collections.abc import Sequence
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.tables import TRAIN
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.rows import NO_SPLIT, Row

METADATA = "metadata"  # Hugging Face's name for the file in each split's folder


def fill_splits(rows: Sequence[Row], path: Path, among_folders: bool) -> None:
    """Give such rows, in place, the split in their file's name, and else train.

    The folder's name counts too where the files come from several folders, as train/rows.csv and val/rows.csv do.
    """
    given = {row.split for row in rows}
    if NO_SPLIT not in given:
        return
    named = splits_in(path.stem)
    if not named and (among_folders or path.stem == METADATA):
        named = splits_in(Path(os.path.abspath(path)).parent.name)  # noqa: PTH100 - a link's own folder is meant
    if len(named) > 1 and given == {NO_SPLIT}:
        raise ArcaError(
            f'{path} has no "split", and its name mentions {" and ".join(sorted(named))}. Add that key, or rename it.'
        )
    # A file that names other splits by itself is no file of one split, whatever it is called.
    split = named.pop() if len(named) == 1 and given <= {NO_SPLIT, *named} else TRAIN
    for row in rows:
        row.split = row.split or split
