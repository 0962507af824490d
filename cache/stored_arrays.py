"""Features that stay in their shards until their rows are wanted, so that a cache need not fit in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Self
from zlib import crc32

import numpy as np

from arca.cache.folders import ByteRange, Folder
from arca.cache.migrations import with_all_columns
from arca.cache.shards import DamagedShardError, Shard, ShardFolder, T, verifying

DTYPE = np.dtype("<f2")
READ_BYTES = 2**25  # at a time


@dataclass(frozen=True)
class StoredArray:
    """Indexing selects rows, and `np.asarray` reads them. Each is checked against what the verified shard held."""

    folder: Folder
    files: Sequence[str]
    places: np.ndarray  # [rows, 3] each row's file, its offset there, and its CRC-32
    row_shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, places=self.places[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPE.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        rows = np.empty((len(self), math.prod(self.row_shape) * DTYPE.itemsize), np.uint8)
        as_stored, step = np.lexsort(self.places[:, 1::-1].T), max(1, READ_BYTES // rows.shape[1])
        for start in range(0, len(self), step):
            some = as_stored[start : start + step]
            rows[some] = self._read(self.places[some], rows.shape[1])
        return np.asarray(rows.view(DTYPE).reshape(self.shape), dtype)

    def _read(self, places: np.ndarray, size: int) -> np.ndarray:
        """Neighbouring rows come in one request."""
        files, offsets, checksums = places.T
        firsts = np.flatnonzero((np.diff(files, prepend=-1) != 0) | (np.diff(offsets, prepend=0) != size))
        runs = zip(files[firsts].tolist(), offsets[firsts].tolist(), np.diff(firsts, append=len(places)), strict=True)
        ranges = [ByteRange(self.files[file], offset, offset + int(count) * size) for file, offset, count in runs]
        pieces = zip(self.folder.read_ranges(ranges), ranges, strict=True)
        content = b"".join(piece.ljust(each.stop - each.start, b"?") for piece, each in pieces)
        rows = np.frombuffer(content, np.uint8).reshape(len(places), size)
        if (spoilt := files[_checksums(rows) != checksums]).size:
            raise DamagedShardError(f"{self.folder}/{self.files[spoilt[0]]}")
        return rows

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Join parts that lie in one file each."""
        places = np.concatenate([part.places + np.array([number, 0, 0]) for number, part in enumerate(parts)])
        return replace(parts[0], files=[part.files[0] for part in parts], places=places)


def index_shards(folder: ShardFolder, shards: Sequence[Shard], table: type[T]) -> T:
    """Verify the shards, and join them into a table whose float16 columns are `StoredArray`s."""
    parts = [with_all_columns(table, part) for part in verifying(partial(_index, folder), shards)]
    joined = {
        name: (StoredArray.join if isinstance(column, StoredArray) else np.concatenate)([part[name] for part in parts])
        for name, column in parts[0].items()
    }
    return table(**joined)


def _index(folder: ShardFolder, shard: Shard) -> dict[str, Any]:
    files = folder.verified_files(shard)
    columns: dict[str, Any] = folder.format.decode(files)
    for name, column in columns.items():
        if column.dtype == DTYPE:
            file, start = folder.format.locate(files, name)
            offsets = start + column[0].nbytes * np.arange(len(column))
            places = np.stack([np.zeros_like(offsets), offsets, _checksums(column)], 1)
            columns[name] = StoredArray(folder.cache, [str(PurePosixPath(shard.path, file))], places, column.shape[1:])
    return columns


def _checksums(rows: np.ndarray) -> np.ndarray:
    return np.fromiter(map(crc32, rows), np.int64, len(rows))
