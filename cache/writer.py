"""Writing to a cache. Whenever the writer stops, the manifest describes whole shards only."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np
from pydantic import TypeAdapter

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike, digest, is_url
from arca.cache.folders import SINGLE_FILE, Folder, folder_at
from arca.cache.manifest import Contents, Manifest, TextShards
from arca.cache.settings import ANCHORS, STATES, FeatureSettings, TextSettings
from arca.cache.shards import DamagedShardError, Shard, ShardFolder, read_in_parallel
from arca.cache.tables import Anchors, Expressions, Features, Outlines, Photos, Table, Words, table_under

logger = logging.getLogger(__name__)

LISTS_FOLDER = "receipts"
SHARD_LIST = TypeAdapter(dict[str, Shard])


def existing_manifest(folder: Folder) -> Manifest | None:
    """Read a cache's manifest, or return None for a new or empty folder. Any other folder is refused."""
    folder.require_own(Manifest.FILE, Manifest.KIND)
    return Manifest.read(folder) if Manifest.is_in(folder) else None


def previous_table[T: Table](folder: Folder, name: str, table: type[T]) -> T | None:
    """Read one of the tables in the cache's `Contents`, or return None if there is no intact one."""
    manifest = existing_manifest(folder)
    if manifest and manifest.contents:
        with suppress(DamagedShardError):
            return ShardFolder(folder, manifest.store).read(getattr(manifest.contents, name), table)
    return None


class TextTables(NamedTuple):
    """A cache's rows and their words, as some text settings read them."""

    settings: TextSettings
    expressions: Expressions
    words: Words


class ShardSummary(NamedTuple):
    """The little that a writer keeps in memory of a shard: whose features it has, and any anchors' boxes."""

    ids: list[str]
    boxes_xyxy: np.ndarray | None  # of anchors

    @classmethod
    def of(cls, table: Features) -> Self:
        return cls(table.ids.tolist(), table.boxes_xyxy if isinstance(table, Anchors) else None)


@dataclass(frozen=True)
class ShardLists:
    """The files in which torchrun's other ranks list their new shards, as only the leader changes the manifest.

    Their names tell the settings and the job, since a rank may outlive its leader and write beside the next one.
    """

    shards: ShardFolder
    settings: str
    job: str

    @classmethod
    def of_new_job(cls, shards: ShardFolder, settings: FeatureSettings) -> Self:
        """Choose the names for a new job's lists."""
        of_photos = settings.identity() | {"text": None}  # Ranks compute nothing that depends on the words.
        made_with = digest([json.dumps(of_photos, sort_keys=True), shards.format.suffix])
        return cls(shards, made_with[:8], uuid4().hex[:8])

    @property
    def folder(self) -> Folder:
        return self.shards.cache

    def add(self, tables: Mapping[str, Features]) -> None:
        """Store tables as shards, and leave a list of them for the leader."""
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
                files = self.folder.read(f"{LISTS_FOLDER}/{name}")
                with suppress(KeyError, ValueError):
                    shard_lists[name] = SHARD_LIST.validate_json(files[SINGLE_FILE])
        return shard_lists

    def names(self) -> list[str]:
        return self.folder.names(LISTS_FOLDER)

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.remove(f"{LISTS_FOLDER}/{name}")


class CacheWriter:
    """The one process that may change a cache. `open` it, `add` the `missing` features, and then `finish`."""

    @classmethod
    @contextmanager
    def open(cls, path: PathLike | Folder, settings: FeatureSettings, store: str | None = None) -> Iterator[Self]:
        """Create the cache, or reopen it if it was made with the same settings.

        Its words may change, unless either side has token states, which are stored for one language model only.
        """
        folder = folder_at(path)
        folder.require_own(Manifest.FILE, Manifest.KIND)
        with folder.sole_writer():
            default_store = "zarr" if is_url(folder.path) else "hdf5"
            manifest = existing_manifest(folder) or Manifest(store=store or default_store, settings=settings)
            if not manifest.features:  # nothing was computed yet, so nothing binds us
                surveyed = manifest.surveyed if store in (None, manifest.store) else ()
                manifest = Manifest(store=store or manifest.store, settings=settings, surveyed=surveyed)
            has_states = manifest.settings.text.states or settings.text.states
            conflicts = manifest.stored.conflicts(
                settings if has_states else settings.with_text(manifest.settings.text)
            )
            if store not in (None, manifest.store):
                conflicts.append(f'store is "{manifest.store}", not "{store}"')
            if conflicts:
                raise ArcaError(
                    f"The cache {folder} was made with other settings. To go on with those, leave out --preset and the "
                    f"flags that differ. Otherwise choose another --out.{listing(conflicts)}"
                )
            yield cls(folder, manifest, settings)

    def __init__(self, folder: Folder, manifest: Manifest, settings: FeatureSettings) -> None:
        self.folder, self.manifest = folder, manifest
        self.shards = ShardFolder(folder, manifest.store)
        self.shard_lists = ShardLists.of_new_job(self.shards, settings)
        # An expert keeps the name under which it was first cached, even if its folder is renamed.
        names = {expert.key: expert.name for expert in (*settings.experts, *manifest.stored.experts)}
        named = {each.key: each.model_copy(update={"name": names[each.key]}) for each in settings.experts}
        self.settings = settings.with_experts(named.values())
        self._photo_keys = (ANCHORS, *named)
        self.stored_ids: dict[str, set[str]] = defaultdict(set)
        self.anchor_boxes: dict[str, np.ndarray] = {}
        # Only intact shards stay listed. Anchors come first, as an expert's shard is void without them.
        listed = [(key, shard) for key, shards in manifest.features.items() for shard in shards]
        listed.sort(key=lambda each: each[0] != ANCHORS)
        found = read_in_parallel(self._summarise, [{key: shard} for key, shard in listed])
        whole = {shard for (_, shard), summaries in zip(listed, found, strict=True) if self._adopt(summaries)}
        kept = {key: tuple(filter(whole.__contains__, shards)) for key, shards in manifest.features.items()}
        self.manifest = manifest.model_copy(update={"features": kept})
        self._add_to_manifest({}, self.shard_lists.read(of_any_job=True))

    def missing(self, photo_id: str) -> tuple[str, ...]:
        """Return the keys of the features that this photo still needs."""
        return tuple(key for key in self._photo_keys if photo_id not in self.stored_ids[key])

    def known_photos(self) -> Photos | None:
        """Return the photo files that earlier extractions identified, whether or not they finished."""
        contents = self.manifest.contents
        parts = []
        for shard in (*([contents.photos] if contents else []), *self.manifest.surveyed):
            with suppress(DamagedShardError):
                parts.append(self.shards.read(shard, Photos))
        return Photos.join(parts) if parts else None

    def note_surveyed(self, photos: Photos) -> None:
        """Store identified photo files at once, so that a rerun need not hash them again."""
        self._commit(surveyed=(*self.manifest.surveyed, self.shards.write("surveyed", photos)))

    def add(self, tables: Mapping[str, Features]) -> None:
        """Store these tables, and list them in the manifest with whatever other ranks have stored meanwhile."""
        shards = {key: self.shards.write(key, table) for key, table in tables.items()}
        self._mark_stored({key: ShardSummary.of(table) for key, table in tables.items()})
        self._add_to_manifest(shards, self.shard_lists.read(of_any_job=False))

    def _add_to_manifest(self, own: Mapping[str, Shard], shard_lists: Mapping[str, Mapping[str, Shard]]) -> None:
        added = [own, *(shards for shards in shard_lists.values() if self._adopt(self._summarise(shards)))]
        features = dict(self.manifest.features)
        for key, shard in (pair for shards in added for pair in shards.items()):
            features[key] = (*features.get(key, ()), shard)
        self._commit(features=features)
        self.shard_lists.discard(shard_lists)

    def finish(
        self,
        expressions: Expressions,
        photos: Photos,
        words: Words,
        unreadable_photos: Sequence[str] = (),
        earlier_words: Sequence[TextTables] = (),
        outlines: Outlines | None = None,
    ) -> None:
        """Make these the cache's expressions, in place of any earlier ones. `earlier_words` has the same rows."""
        contents = Contents(
            expressions=self.shards.write("expressions", expressions),
            photos=self.shards.write("photos", photos),
            words=self.shards.write("words", words),
            unreadable_photos=tuple(unreadable_photos),
            earlier_words=tuple(map(self._write_text, earlier_words)),
            outlines=self.shards.write("outlines", outlines) if outlines else None,
        )
        earlier = tuple(each for each in self.settings.lacks(self.manifest.stored) if self.stored_ids[each.key])
        self._commit(contents=contents, settings=self.settings, earlier_experts=earlier, surveyed=())
        self.shard_lists.discard(self.shard_lists.names())
        self.shards.keep_only(self.manifest.shards())

    def _write_text(self, tables: TextTables) -> TextShards:
        expressions = self.shards.write("expressions", tables.expressions)
        return TextShards(
            settings=tables.settings, expressions=expressions, words=self.shards.write("words", tables.words)
        )

    def _summarise(self, shards: Mapping[str, Shard]) -> dict[str, ShardSummary] | None:
        """Summarise shards that belong together, or give None if any of them is damaged."""
        try:
            return {key: ShardSummary.of(self.shards.read(shard, table_under(key))) for key, shard in shards.items()}
        except DamagedShardError as error:
            logger.warning(f"{error.path} is missing or damaged, and will be recomputed.")
            return None

    def _adopt(self, summaries: Mapping[str, ShardSummary] | None) -> bool:
        """Count shards' rows as stored if the shards are intact and new, and tell whether they were."""
        if summaries is None:
            return False
        for key, (ids, _) in summaries.items():
            if key != STATES and not self.stored_ids[key].isdisjoint(ids):
                return False
            # An expert's rows are pooled in the anchors' boxes, and recomputed anchors may come in another order.
            if key != STATES and ANCHORS not in summaries and not self.stored_ids[ANCHORS].issuperset(ids):
                return False
        self._mark_stored(summaries)
        return True

    def _mark_stored(self, summaries: Mapping[str, ShardSummary]) -> None:
        for key, (ids, boxes_xyxy) in summaries.items():
            self.stored_ids[key].update(ids)
            if boxes_xyxy is not None:
                self.anchor_boxes.update(zip(ids, boxes_xyxy, strict=True))

    def _commit(self, **changes: Any) -> None:
        """Write the manifest with these fields changed."""
        manifest = self.manifest.model_copy(update=changes)
        manifest.write(self.folder)
        self.manifest = manifest
