"""The JSON file that describes a folder: a cache's manifest, and the base class that it shares with a run's record."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, ValidationError

from arca.cache.errors import ArcaError, explain
from arca.cache.files import PathLike
from arca.cache.folders import SINGLE_FILE, Folder, folder_at
from arca.cache.migrations import add_fields
from arca.cache.records import Record, parse_json
from arca.cache.settings import ExpertSettings, FeatureSettings, TextSettings
from arca.cache.shards import Shard


class FolderRecord(Record):
    """A versioned JSON `FILE` whose presence makes a folder a cache or a run. Messages call that its `KIND`."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]

    format_version: int

    @classmethod
    def newest_version(cls) -> int:
        return cls.model_fields["format_version"].default

    @classmethod
    def is_in(cls, folder: PathLike | Folder) -> bool:
        return cls.FILE in folder_at(folder).names()

    @classmethod
    def read(cls, place: PathLike | Folder) -> Self:
        """Read a folder's record, and bring one of an older format up to date."""
        folder = folder_at(place)
        path = f"{folder}/{cls.FILE}"
        content = folder.read(cls.FILE).get(SINGLE_FILE)
        if content is None:
            cause = f"it has no {cls.FILE}" if folder.names() or Path(folder.path).exists() else "it does not exist"
            raise ArcaError(f"{folder} is not {cls.KIND}: {cause}.")
        try:
            fields = parse_json(content)
            version, newest = fields["format_version"], cls.newest_version()
            if version > newest:
                raise ArcaError(f"{path} has format_version {version}, and this arca reads {newest}. Upgrade arca.")
            add_fields(fields)
            return cls.model_validate(fields)
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else f"{type(error).__name__}: {error}"
            raise ArcaError(f"{path} is damaged, or does not belong to {cls.KIND}: {cause}") from error

    def write(self, folder: PathLike | Folder) -> None:
        """Write the record in the newest format, whichever it was read from."""
        text = self.model_copy(update={"format_version": self.newest_version()}).model_dump_json(indent=1)
        folder_at(folder).write(self.FILE, {SINGLE_FILE: f"{text}\n".encode()})


class TextShards(Record):
    """The two tables that depend on how phrases are read, with the settings that made them."""

    settings: TextSettings
    expressions: Shard
    words: Shard


class Contents(Record):
    """The tables of the last finished extraction. All of its `photos` have all of their features."""

    expressions: Shard
    photos: Shard
    words: Shard
    unreadable_photos: tuple[str, ...] = ()  # their names; see `Expressions.is_readable`
    earlier_words: tuple[TextShards, ...] = ()  # the same rows, as the runs that were fitted before a change read them
    outlines: Shard | None = None  # if any row has one


class Manifest(FolderRecord):
    """The index of a cache, and its only file that ever changes. A shard counts once it is listed here."""

    FILE = "manifest.json"
    KIND = "a cache"

    format_version: int = 5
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

    def text_shards(self) -> list[TextShards]:
        """List each way in which the cache holds its phrases, the current one first."""
        if not (contents := self.contents):
            return []
        current = TextShards(settings=self.settings.text, expressions=contents.expressions, words=contents.words)
        return [current, *contents.earlier_words]

    def shards(self) -> list[Shard]:
        """List every shard that the cache needs."""
        tables = list(filter(None, [self.contents.photos, self.contents.outlines])) if self.contents else []
        # Text settings that differ only in their subjects share a shard of words.
        tables += dict.fromkeys(shard for each in self.text_shards() for shard in (each.expressions, each.words))
        return tables + [shard for shards in (*self.features.values(), self.surveyed) for shard in shards]
