"""Writing large files whole or not at all, and never over someone's own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from arca.cache.errors import ArcaError, StorageError
from arca.cache.files import NO_ROOM, PARTIAL
from arca.extract.annotations.corrections import is_unedited

REMEDY = "Choose another --out, or move it away."


@contextmanager
def publishing(path: Path, *, durably: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is complete. It is `publish` for content that is streamed."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with needing_room(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                if durably:
                    os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def needing_room(path: Path) -> Iterator[None]:
    """Turn a full disk within this context into a `StorageError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        remedy = "Make room, and run the same command again."
        raise StorageError(f"There is no room to write {path} ({error.strerror}). {remedy}") from error


def require_replaceable(path: Path) -> None:
    """Refuse to overwrite anything but untouched predictions, as it may be someone's annotations."""
    if path.exists() and not is_unedited(path) and (path.is_dir() or path.stat().st_size):
        raise ArcaError(f"{path} exists, and is not a file of predictions as `label` left it. {REMEDY}")
