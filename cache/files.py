"""Helpers for local files: digests, and writing so that a file appears whole or not at all."""

import errno
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from arca.cache.errors import ArcaError, StorageError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def digest(parts: Iterable[bytes | memoryview | str]) -> str:
    """Compute the SHA-256 of the parts' own SHA-256 digests, so that it matters where one part ends."""
    each = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(each)).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_durably(path: Path, content: bytes) -> None:
    """Write a file and wait until it is on the disk. A full disk raises a `StorageError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise StorageError(
            f"There is no room to write {path} ({error.strerror}). All that was stored before is intact: "
            "make room, and run the same command again."
        ) from error


def publish(path: Path, content: bytes | str) -> Path:
    """Write a file atomically: beside `path` and then by renaming, so that a reader sees the old content or the new."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        write_durably(partial, content.encode() if isinstance(content, str) else content)
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def local_path(path: PathLike) -> Path:
    """Convert to a `Path`, and refuse a URL. `Path` alone would take s3://bucket for a folder called s3:."""
    if is_url(path):
        raise ArcaError(f"{path} is a URL. Only a cache can be on an object store: give a path here.")
    return Path(path)


def is_url(path: PathLike) -> bool:
    return "://" in str(path)
