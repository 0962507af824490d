"""Immutable, checksummed shards. Each holds one table, and is named after its content."""

import shutil
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field

from arca.cache.errors import ArcaError
from arca.cache.files import PARTIAL, digest, write_durably
from arca.cache.formats import SINGLE_FILE, Files, shard_format
from arca.cache.records import Record
from arca.cache.tables import Table

T = TypeVar("T", bound=Table)


class Shard(Record):
    name: Annotated[str, Field(pattern=r"^[\w-]+\.\w+$")]
    rows: int
    bytes: int
    checksum: str


class DamagedShardError(ArcaError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is missing or damaged. Run extract-features again, which recomputes it.")


class ShardFolder:
    def __init__(self, cache: Path, store: str) -> None:
        self.path = cache / "shards"
        self.format = shard_format(store)

    def write(self, kind: str, table: Table) -> Shard:
        files = self.format.encode(vars(table))
        checksum = _checksum(files)
        name = f"{kind}-{checksum[:16]}{self.format.suffix}"
        shard = Shard(name=name, rows=len(table), bytes=sum(map(len, files.values())), checksum=checksum)
        if not self.is_intact(shard):
            partial = self.path / (name + PARTIAL)
            for path, content in files.items():
                write_durably(partial / path, content)
            _remove(self.path / name)
            partial.rename(self.path / name)
        return shard

    def read(self, shard: Shard, table: type[T]) -> T:
        """The very bytes that are decoded are checked first: h5py and zarr both read some damage as zeros."""
        files = self._files(shard)
        if _checksum(files) != shard.checksum:
            raise DamagedShardError(self.path / shard.name)
        return table(**self.format.decode(files))

    def is_intact(self, shard: Shard) -> bool:
        return _checksum(self._files(shard)) == shard.checksum

    def keep_only(self, shards: list[Shard]) -> None:
        """Delete replaced tables, and what an interrupted writer left behind."""
        names = {shard.name for shard in shards}
        for path in self.path.glob(f"*-{'[0-9a-f]' * 16}{self.format.suffix}*"):
            if path.name.removesuffix(PARTIAL).endswith(self.format.suffix) and path.name not in names:
                _remove(path)

    def _files(self, shard: Shard) -> Files:
        path = self.path / shard.name
        if path.is_file():
            return {SINGLE_FILE: path.read_bytes()}
        # File managers and copying tools leave hidden files in folders.
        inside = (file for file in path.rglob("[!.]*") if file.is_file())
        return {file.relative_to(path).as_posix(): file.read_bytes() for file in inside}


def _checksum(files: Files) -> str:
    return digest(part for path in sorted(files) for part in (path, files[path]))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
