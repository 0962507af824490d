"""Files that appear whole or not at all, and folders with one writer at a time."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from arca.cache.errors import ArcaError

PathLike = str | os.PathLike[str]
LOCK, PARTIAL = ".lock", ".partial"


def digest(parts: Iterable[bytes | str]) -> str:
    """SHA-256 of the parts' own SHA-256 digests, so that where one part ends matters."""
    each = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(each)).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_durably(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def publish(path: Path, content: bytes | str) -> Path:
    """Write beside `path`, then rename, so that a reader sees the old content or the new."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        write_durably(partial, content.encode() if isinstance(content, str) else content)
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_own_folder(folder: Path, marker: str, kind: str) -> None:
    """Refuse a folder that holds anything, unless its `marker` file shows it to be a cache or a run."""
    if not folder.exists() or (folder / marker).is_file():
        return
    if not folder.is_dir() or {entry.name for entry in folder.iterdir()} - {LOCK, marker + PARTIAL}:
        raise ArcaError(f"{folder} exists and is not {kind}. Choose a new or empty folder for --out.")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """The operating system frees this lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ArcaError(f"Another process is writing to {folder}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
