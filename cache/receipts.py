"""How other ranks add to a cache. Only the writer changes the manifest, so they leave it a note of their shards."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from pydantic import TypeAdapter

from arca.cache.files import digest
from arca.cache.folders import SINGLE_FILE, Folder
from arca.cache.shards import Shard, ShardFolder
from arca.cache.tables import Features

RECEIPTS = "receipts"
RECEIPT = TypeAdapter(dict[str, Shard])


class Receipts:
    def __init__(self, shards: ShardFolder) -> None:
        self.shards, self.folder = shards, shards.cache

    @staticmethod
    def are_in(folder: Folder) -> bool:
        return bool(folder.names(RECEIPTS))

    def add(self, tables: Mapping[str, Features]) -> None:
        if tables:
            content = RECEIPT.dump_json({key: self.shards.write(key, table) for key, table in tables.items()})
            self.folder.write(f"{RECEIPTS}/{digest([content])[:16]}.json", {SINGLE_FILE: content})

    def read(self) -> dict[str, dict[str, Shard]]:
        """By name. One that is damaged lists nothing."""
        receipts: dict[str, dict[str, Shard]] = {}
        for name in (name for name in self.folder.names(RECEIPTS) if name.endswith(".json")):
            receipts[name] = {}
            with suppress(KeyError, ValueError):
                receipts[name] = RECEIPT.validate_json(self.folder.read(f"{RECEIPTS}/{name}")[SINGLE_FILE])
        return receipts

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.remove(f"{RECEIPTS}/{name}")
