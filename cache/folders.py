"""The storage interface of caches and runs, and its form on a local disk. `object_store.py` has the other form."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from arca.cache.errors import ArcaError
from arca.cache.files import PARTIAL, PathLike, is_url, publish, write_durably

Files = dict[str, bytes]  # by path within an entry
SINGLE_FILE = "."  # the only path of an entry that is a plain file
LOCK = ".lock"


class ByteRange(NamedTuple):
    """The bytes of a file from `start` up to `stop`."""

    file: str
    start: int
    stop: int


class Folder(ABC):
    """A place that holds named entries, each a file or a folder of files, and has one writer at a time.

    What is absent reads as empty. Any other failure is an error, so that it is never taken for damage.
    """

    path: Path | str  # as given, for messages
    address: str  # the absolute path or the URL, which finds the folder from any working directory

    def __str__(self) -> str:
        return str(self.path)

    @abstractmethod
    def names(self, within: str = "") -> list[str]:
        """List the entries of this folder, or of the subfolder `within`."""

    @abstractmethod
    def read(self, name: str) -> Files:
        """Read an entry: one file, or all files below a folder."""

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Read parts of files, in the order given."""

    @abstractmethod
    def write(self, name: str, files: Files) -> None:
        """Replace an entry. A single file changes all at once."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete an entry, if it exists."""

    @abstractmethod
    def sole_writer(self) -> AbstractContextManager[None]:
        """Hold the folder's lock, or raise an `ArcaError` if another process does."""

    def free_bytes(self) -> float:
        """Tell how much more can be stored here. By default there is no known limit."""
        return float("inf")

    def require_own(self, marker: str, kind: str) -> None:
        """Refuse a folder that holds anything, unless its `marker` file shows it to be a cache or a run."""
        names = set(self.names())
        if marker not in names and (names - {LOCK, marker + PARTIAL} or Path(self.path).is_file()):
            raise ArcaError(f"{self} exists and is not {kind}. Choose a new or empty folder for --out.")

    def require_no_writer(self) -> None:
        """Refuse a folder that another process is writing to, before any slow work is done for it."""
        if LOCK in self.names():
            with self.sole_writer():
                pass

    def _in_use(self) -> ArcaError:
        return ArcaError(f"Another process is writing to {self}. Wait for it, or choose another --out.")


class DiskFolder(Folder):
    """A `Folder` on a local or mounted file system."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._root = path.absolute()  # features are read later, perhaps by a worker in another directory
        self.address = os.path.realpath(path)

    def names(self, within: str = "") -> list[str]:
        folder = self._root / within
        return sorted(entry.name for entry in folder.iterdir()) if folder.is_dir() else []

    def read(self, name: str) -> Files:
        path = self._root / name
        # File managers and copying tools leave hidden files in folders.
        inside = [path] if path.is_file() else [file for file in path.rglob("[!.]*") if file.is_file()]
        with suppress(FileNotFoundError):
            return {file.relative_to(path).as_posix(): file.read_bytes() for file in inside}
        return {}

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        pieces = []
        for name, group in groupby(ranges, key=lambda each: each.file):
            within_file = list(group)
            try:
                with open(os.path.join(self._root, name), "rb") as file:  # noqa: PTH118, PTH123 - runs for every row
                    for _, start, stop in within_file:
                        file.seek(start)
                        pieces.append(file.read(stop - start))
            except FileNotFoundError:
                pieces += [b""] * len(within_file)
        return pieces

    def write(self, name: str, files: Files) -> None:
        if SINGLE_FILE in files:
            publish(self._root / name, files[SINGLE_FILE])
            return
        try:
            self.remove(name + PARTIAL)
            for path, content in files.items():
                write_durably(self._root / (name + PARTIAL) / path, content)
            self.remove(name)
            (self._root / (name + PARTIAL)).replace(self._root / name)
        finally:
            self.remove(name + PARTIAL)

    def remove(self, name: str) -> None:
        if (self._root / name).is_dir():
            shutil.rmtree(self._root / name)
        else:
            (self._root / name).unlink(missing_ok=True)

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        """Hold a file lock, which the operating system frees when its holder dies."""
        self._root.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self._root / LOCK).acquire(blocking=False)
        except Timeout:
            raise self._in_use() from None
        with held:
            yield

    def free_bytes(self) -> float:
        return shutil.disk_usage(self._root).free


def folder_at(path: PathLike | Folder) -> Folder:
    """Return the `Folder` for a path or a URL."""
    if isinstance(path, Folder):
        return path
    if is_url(path):
        from arca.cache.object_store import ObjectStore

        return ObjectStore(str(path))
    return DiskFolder(Path(path))
