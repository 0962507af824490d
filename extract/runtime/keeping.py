"""Keeping what is slow to make between one command and the next, in the user's cache folder."""

import getpass
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from arca.cache.errors import StorageError
from arca.cache.files import digest, file_digest, publish

QUICKLY_HASHED = 2**24  # bytes
CHECKSUM_BYTES = hashlib.sha256().digest_size


def roots() -> Iterator[Path]:
    """Yield the folders to keep things in: the user's cache and then, for a read-only home, a temporary one."""
    yield Path(os.environ.get("ARCA_GRAPHS") or user_cache_path("arca", appauthor=False) / "graphs").absolute()
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    with suppress(OSError):
        root = Path(tempfile.gettempdir(), f"arca-graphs-{user}")
        root.mkdir(mode=0o700, exist_ok=True)
        # Anyone can make a folder of that name, and could plant graphs in it. Windows has a folder for each user.
        if os.name == "nt" or (root.lstat().st_uid == user and not root.lstat().st_mode & 0o077):
            yield root


def remembered(compute: Callable[[], bytes], depends_on: Iterable[str]) -> bytes:
    """Return a short result as an earlier command computed it, or else compute it and try to keep it."""
    path = next(roots()) / "results" / digest(depends_on)
    with suppress(OSError):
        content = path.read_bytes()
        if content == _with_checksum(result := content[CHECKSUM_BYTES:]):
            return result
    result = compute()
    with suppress(OSError, StorageError):
        publish(path, _with_checksum(result))
    return result


def remembered_digest(path: Path) -> str:
    """Return a file's digest. A large one is hashed again only if it has been written to, moved or replaced."""
    status = path.stat()
    if status.st_size <= QUICKLY_HASHED:
        return file_digest(path)
    stamp = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return remembered(lambda: file_digest(path).encode(), ["digest", ascii(stamp)]).decode()


def _with_checksum(result: bytes) -> bytes:
    return hashlib.sha256(result).digest() + result
