"""How other ranks add to a cache. Only the writer changes the manifest, so they leave it a note of their shards."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from uuid import uuid4

from pydantic import TypeAdapter

from arca.cache.files import digest
from arca.cache.folders import SINGLE_FILE, Folder
from arca.cache.settings import FeatureSettings
from arca.cache.shards import Shard, ShardFolder
from arca.cache.tables import Features

LISTS_FOLDER = "receipts"
SHARD_LIST = TypeAdapter(dict[str, Shard])


@dataclass(frozen=True)
class ShardLists:
    """The files in which ranks list their new shards.

    Their names tell the settings and the job, as a rank may outlive its leader and write beside the next one.
    """

    shards: ShardFolder
    settings: str
    job: str

    @classmethod
    def of_new_job(cls, shards: ShardFolder, settings: FeatureSettings) -> Self:
        made_with = digest([json.dumps(settings.identity(), sort_keys=True), shards.format.suffix])
        return cls(shards, made_with[:8], uuid4().hex[:8])

    @property
    def folder(self) -> Folder:
        return self.shards.cache

    def add(self, tables: Mapping[str, Features]) -> None:
        if tables:
            content = SHARD_LIST.dump_json({key: self.shards.write(key, table) for key, table in tables.items()})
            name = f"{self.settings}-{self.job}-{digest([content])[:16]}.json"
            self.folder.write(f"{LISTS_FOLDER}/{name}", {SINGLE_FILE: content})

    def read(self, *, of_any_job: bool) -> dict[str, dict[str, Shard]]:
        """Read each list, by its name. One that is damaged lists nothing."""
        shard_lists: dict[str, dict[str, Shard]] = {}
        for name in self.names():
            if name.startswith(f"{self.settings}-{'' if of_any_job else self.job}") and name.endswith(".json"):
                shard_lists[name] = {}
                with suppress(KeyError, ValueError):
                    shard_lists[name] = SHARD_LIST.validate_json(
                        self.folder.read(f"{LISTS_FOLDER}/{name}")[SINGLE_FILE]
                    )
        return shard_lists

    def names(self) -> list[str]:
        return self.folder.names(LISTS_FOLDER)

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.remove(f"{LISTS_FOLDER}/{name}")
