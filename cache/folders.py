"""The place of a cache or a run, with one writer at a time. `object_store.py` has the kind that is not on a disk."""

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
    file: str
    start: int
    stop: int


class Folder(ABC):
    """What is absent reads as empty. Any other failure is an error, so that it is never taken for damage."""

    path: Path | str

    def __str__(self) -> str:
        return str(self.path)

    @property
    @abstractmethod
    def address(self) -> str:
        """Finds the folder from any working directory."""

    @abstractmethod
    def names(self, within: str = "") -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> Files:
        """A file, or all files below a folder."""

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]: ...

    @abstractmethod
    def write(self, name: str, files: Files) -> None:
        """Replace an entry. A single file changes all at once."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def sole_writer(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def free_bytes(self) -> float: ...

    def require_own(self, marker: str, kind: str) -> None:
        """Refuse a folder that holds anything, unless its `marker` file shows it to be a cache or a run."""
        names = set(self.names())
        if marker not in names and (names - {LOCK, marker + PARTIAL} or Path(self.path).is_file()):
            raise ArcaError(f"{self} exists and is not {kind}. Choose a new or empty folder for --out.")

    def require_no_writer(self) -> None:
        """Lets a command refuse at once, before the work that precedes its writing."""
        if LOCK in self.names():
            with self.sole_writer():
                pass

    def _in_use(self) -> ArcaError:
        return ArcaError(f"Another process is writing to {self}. Wait for it, or choose another --out.")


class DiskFolder(Folder):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path  # as given, for messages
        self._root = path.absolute()  # features are read later, perhaps by a worker in another directory

    @property
    def address(self) -> str:
        return str(self._root.resolve())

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
        """The operating system frees this lock when its holder dies."""
        self._root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._root / LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise self._in_use() from None
        try:
            yield
        finally:
            lock.release()

    def free_bytes(self) -> float:
        return shutil.disk_usage(self._root).free


def folder_at(path: PathLike | Folder) -> Folder:
    if isinstance(path, Folder):
        return path
    if is_url(path):
        from arca.cache.object_store import ObjectStore

        return ObjectStore(str(path))
    return DiskFolder(Path(path))
