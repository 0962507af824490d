"""Reading annotation files into rows."""

from collections.abc import Iterable
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.extract.annotations.jsonl import read_jsonl
from arca.extract.annotations.rows import Row

__all__ = ["Row", "read_annotations"]


def read_annotations(paths: Iterable[PathLike]) -> list[Row]:
    """The rows of all files, in order. A file that is named twice is read once."""
    rows = []
    for path in {Path(path).resolve(): Path(path) for path in paths}.values():
        if not path.is_file():
            raise ArcaError(f"The annotation file {path} {'is a folder' if path.is_dir() else 'does not exist'}.")
        if not (found := read_jsonl(path)):
            raise ArcaError(f"{path} has no rows.")
        rows += found
    return rows
