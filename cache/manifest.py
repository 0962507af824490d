"""The manifest: the only file of a cache that ever changes. A shard counts once it is listed here."""

from pydantic import Field

from arca.cache.folder_records import FolderRecord
from arca.cache.records import Record
from arca.cache.settings import ExpertSettings, FeatureSettings
from arca.cache.shards import Shard


class Contents(Record):
    """What the last finished extraction was asked for. All of its `photos` have all of their features."""

    expressions: Shard
    photos: Shard
    words: Shard
    unreadable_photos: tuple[str, ...] = ()  # an expression's photo is -1 for the last of these, and so on


class Manifest(FolderRecord):
    FILE = "manifest.json"
    KIND = "a cache"

    format_version: int = 3
    store: str
    settings: FeatureSettings  # with the experts that were named last, which a fit reads by default
    earlier_experts: tuple[ExpertSettings, ...] = ()  # kept, but not computed for photos that came later
    contents: Contents | None = None
    features: dict[str, tuple[Shard, ...]] = Field(default_factory=dict)  # see `tables.table_under`
    surveyed: tuple[Shard, ...] = ()  # the photo files that an unfinished extraction has identified

    @property
    def stored(self) -> FeatureSettings:
        """The settings with every expert that has features here."""
        return self.settings.with_experts((*self.settings.experts, *self.earlier_experts))

    def shards(self) -> list[Shard]:
        tables = [self.contents.expressions, self.contents.photos, self.contents.words] if self.contents else []
        return tables + [shard for shards in (*self.features.values(), self.surveyed) for shard in shards]
