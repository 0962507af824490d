"""Immutable, checksummed shards. Each holds one table, and is named after its content."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

from pydantic import Field
from tqdm import tqdm

from arca.cache.errors import StorageError
from arca.cache.files import PARTIAL, PathLike, digest
from arca.cache.folders import Files, Folder, folder_at
from arca.cache.formats import shard_format
from arca.cache.migrations import with_all_columns
from arca.cache.records import Record
from arca.cache.tables import Table

T = TypeVar("T", bound=Table)
SHARDS = "shards"
READERS = min(4, os.cpu_count() or 1)


class Shard(Record):
    name: Annotated[str, Field(pattern=r"^[\w-]+\.\w+$")]
    rows: int
    bytes: int
    checksum: str

    @property
    def path(self) -> str:
        return f"{SHARDS}/{self.name}"


class DamagedShardError(StorageError):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is missing or damaged. Run extract-features again, which recomputes it."


class ShardFolder:
    def __init__(self, cache: PathLike | Folder, store: str) -> None:
        self.cache, self.format = folder_at(cache), shard_format(store)

    def write(self, kind: str, table: Table) -> Shard:
        files = self.format.encode(vars(table))
        checksum = _checksum(files)
        name = f"{kind}-{checksum[:16]}{self.format.suffix}"
        shard = Shard(name=name, rows=len(table), bytes=sum(map(len, files.values())), checksum=checksum)
        if not self.is_intact(shard):
            self.cache.write(shard.path, files)
        return shard

    def read(self, shard: Shard, table: type[T]) -> T:
        return table(**with_all_columns(table, self.format.decode(self.verified_files(shard))))

    def verified_files(self, shard: Shard) -> Files:
        """The very bytes that are decoded are checked first: h5py and zarr both read some damage as zeros."""
        files = self.cache.read(shard.path)
        if _checksum(files) != shard.checksum:
            raise DamagedShardError(f"{self.cache}/{shard.path}")
        return files

    def is_intact(self, shard: Shard) -> bool:
        return _checksum(self.cache.read(shard.path)) == shard.checksum

    def keep_only(self, shards: list[Shard]) -> None:
        """Delete replaced tables, and what an interrupted writer left behind."""
        for name in set(self.cache.names(SHARDS)) - {shard.name for shard in shards}:
            if re.fullmatch(rf".+-[0-9a-f]{{16}}\{self.format.suffix}", name.removesuffix(PARTIAL)):
                self.cache.remove(f"{SHARDS}/{name}")


def verifying(read: Callable[[Any], Any], shards: Sequence[Any]) -> list[Any]:
    """Read many shards at once. Reading and hashing both run outside the interpreter."""
    with ThreadPoolExecutor(READERS) as pool:
        return list(tqdm(pool.map(read, shards), "verify", len(shards), delay=2, leave=False))


def _checksum(files: Files) -> str:
    return digest(part for path in sorted(files) for part in (path, files[path]))
