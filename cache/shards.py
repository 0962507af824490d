"""Shards, the files of a cache. Each holds one table, is named after its checksum, and never changes.

`ShardFolder` writes and reads them whole. `index_shards` leaves the large columns where they are, as `StoredArray`s, so
that a cache need not fit in memory.
"""

import math
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Any, Self
from zlib import crc32

import numpy as np
from pydantic import Field
from tqdm import tqdm

from arca.cache.errors import StorageError
from arca.cache.files import PARTIAL, PathLike, digest
from arca.cache.folders import ByteRange, Files, Folder, folder_at
from arca.cache.formats import shard_format
from arca.cache.migrations import with_all_columns
from arca.cache.records import Record
from arca.cache.tables import Table, columns_from

SHARDS = "shards"
READERS = min(4, os.cpu_count() or 1)
DTYPE = np.dtype("<f2")  # of lazy columns
READ_BYTES = 2**25  # at a time


class Shard(Record):
    """A shard's entry in the manifest."""

    name: Annotated[str, Field(pattern=r"^[\w-]+\.\w+$")]
    rows: int
    bytes: int
    checksum: str

    @property
    def path(self) -> str:
        return f"{SHARDS}/{self.name}"


class DamagedShardError(StorageError):
    """A shard is missing, or does not match its checksum."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is missing or damaged. Run extract-features again, which recomputes it."


class ShardFolder:
    """Writes and reads the shards of one cache, in the format that `store` names."""

    def __init__(self, cache: PathLike | Folder, store: str) -> None:
        self.cache = folder_at(cache)
        self.format = shard_format(store)

    def write(self, kind: str, table: Table) -> Shard:
        """Store a table as a shard, unless an intact copy is there already."""
        files = self.format.encode(table)
        checksum = _checksum(files)
        name = f"{kind}-{checksum[:16]}{self.format.suffix}"
        shard = Shard(name=name, rows=len(table), bytes=sum(map(len, files.values())), checksum=checksum)
        if not self.is_intact(shard):
            self.cache.write(shard.path, files)
        return shard

    def read[T: Table](self, shard: Shard, table: type[T]) -> T:
        columns = columns_from(self.format.decode(self.verified_files(shard)))
        return table(**with_all_columns(table, columns))

    def verified_files(self, shard: Shard) -> Files:
        """Read a shard's bytes and check them, since h5py and zarr both read some damage as zeros."""
        files = self.cache.read(shard.path)
        if _checksum(files) != shard.checksum:
            raise DamagedShardError(f"{self.cache}/{shard.path}")
        return files

    def is_intact(self, shard: Shard) -> bool:
        return _checksum(self.cache.read(shard.path)) == shard.checksum

    def keep_only(self, shards: list[Shard]) -> None:
        """Delete all other shards: replaced tables, and what an interrupted writer left behind."""
        for name in set(self.cache.names(SHARDS)) - {shard.name for shard in shards}:
            if re.fullmatch(rf".+-[0-9a-f]{{16}}\{self.format.suffix}", name.removesuffix(PARTIAL)):
                self.cache.remove(f"{SHARDS}/{name}")


def read_in_parallel(read: Callable[[Any], Any], shards: Sequence[Any]) -> list[Any]:
    """Call `read` on each shard, in threads. Reading and hashing both release the interpreter's lock."""
    with ThreadPoolExecutor(READERS) as pool:
        return list(tqdm(pool.map(read, shards), "verify", len(shards), delay=2, leave=False))


def _checksum(files: Files) -> str:
    return digest(part for path in sorted(files) for part in (path, files[path]))


@dataclass(frozen=True)
class StoredArray:
    """A float16 array whose rows are still on the disk or in the object store.

    Indexing selects rows without reading them, and `np.asarray` reads them. Each row that is read is checked against
    the checksum that it had when its shard was verified.
    """

    folder: Folder
    files: Sequence[str]
    locations: np.ndarray  # [rows, 3] each row's file, its offset there, and its CRC-32
    row_shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, locations=self.locations[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPE.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        rows = np.empty((len(self), math.prod(self.row_shape) * DTYPE.itemsize), np.uint8)
        as_stored = np.lexsort(self.locations[:, 1::-1].T)  # by file, then by offset
        step = max(1, READ_BYTES // rows.shape[1])
        for start in range(0, len(self), step):
            some = as_stored[start : start + step]
            rows[some] = self._read(self.locations[some], rows.shape[1])
        return np.asarray(rows.view(DTYPE).reshape(self.shape), dtype)

    def _read(self, locations: np.ndarray, size: int) -> np.ndarray:
        """Read and check rows of `size` bytes. Neighbouring rows are fetched in one request."""
        files, offsets, checksums = locations.T
        firsts = np.flatnonzero((np.diff(files, prepend=-1) != 0) | (np.diff(offsets, prepend=0) != size))
        runs = zip(
            files[firsts].tolist(), offsets[firsts].tolist(), np.diff(firsts, append=len(locations)), strict=True
        )
        ranges = [ByteRange(self.files[file], offset, offset + int(count) * size) for file, offset, count in runs]
        pieces = zip(self.folder.read_ranges(ranges), ranges, strict=True)
        content = b"".join(piece.ljust(each.stop - each.start, b"?") for piece, each in pieces)
        rows = np.frombuffer(content, np.uint8).reshape(len(locations), size)
        damaged = files[_row_checksums(rows) != checksums]
        if damaged.size:
            raise DamagedShardError(f"{self.folder}/{self.files[damaged[0]]}")
        return rows

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Join parts that lie in one file each."""
        locations = np.concatenate([part.locations + np.array([number, 0, 0]) for number, part in enumerate(parts)])
        return replace(parts[0], files=[part.files[0] for part in parts], locations=locations)


def index_shards[T: Table](folder: ShardFolder, shards: Sequence[Shard], table: type[T]) -> T:
    """Verify the shards, and join them into one table whose `LAZY_COLUMNS` are `StoredArray`s."""
    parts = [with_all_columns(table, part) for part in read_in_parallel(partial(_index_shard, folder, table), shards)]
    join: dict[str, Any] = dict.fromkeys(table.LAZY_COLUMNS, StoredArray.join)
    return table(**{name: join.get(name, np.concatenate)([part[name] for part in parts]) for name in parts[0]})


def _index_shard[T: Table](folder: ShardFolder, table: type[T], shard: Shard) -> dict[str, Any]:
    """Read one shard's columns, but keep of each lazy one only where its rows lie."""
    files = folder.verified_files(shard)
    columns: dict[str, Any] = folder.format.decode(files)
    for name in columns.keys() & table.LAZY_COLUMNS:
        column = columns[name]
        assert column.dtype == DTYPE
        file, start = folder.format.locate(files, name)
        offsets = start + column[0].nbytes * np.arange(len(column))
        locations = np.stack([np.zeros_like(offsets), offsets, _row_checksums(column)], 1)
        columns[name] = StoredArray(folder.cache, [str(PurePosixPath(shard.path, file))], locations, column.shape[1:])
    return columns


def _row_checksums(rows: np.ndarray) -> np.ndarray:
    return np.fromiter(map(crc32, rows), np.int64, len(rows))
