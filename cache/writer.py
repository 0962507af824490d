"""Adding to a cache. Whenever the writer stops, the manifest describes whole shards only."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike, is_url
from arca.cache.folders import Folder, folder_at
from arca.cache.manifest import Contents, Manifest
from arca.cache.settings import ANCHORS, STATES, FeatureSettings
from arca.cache.shard_lists import ShardLists
from arca.cache.shards import DamagedShardError, Shard, ShardFolder, T, verifying
from arca.cache.tables import Anchors, Expressions, Features, Photos, Words, table_under

logger = logging.getLogger(__name__)


def existing_manifest(folder: Folder) -> Manifest | None:
    folder.require_own(Manifest.FILE, Manifest.KIND)
    return Manifest.read(folder) if Manifest.is_in(folder) else None


def previous_table(folder: Folder, name: str, table: type[T]) -> T | None:
    """One of the tables in the cache's `Contents`, if there is an intact one to save work with."""
    manifest = existing_manifest(folder)
    if manifest and manifest.contents:
        with suppress(DamagedShardError):
            return ShardFolder(folder, manifest.store).read(getattr(manifest.contents, name), table)
    return None


class ShardSummary(NamedTuple):
    """What a writer needs to know of a shard."""

    ids: list[str]
    boxes_xyxy: np.ndarray | None  # of anchors

    @classmethod
    def of(cls, table: Features) -> Self:
        return cls(table.ids.tolist(), table.boxes_xyxy if isinstance(table, Anchors) else None)


class CacheWriter:
    @classmethod
    @contextmanager
    def open(cls, path: PathLike | Folder, settings: FeatureSettings, store: str | None = None) -> Iterator[Self]:
        """Create the cache, or reopen it if it was made with the same settings."""
        folder = folder_at(path)
        folder.require_own(Manifest.FILE, Manifest.KIND)
        with folder.sole_writer():
            manifest = existing_manifest(folder)
            manifest = manifest or Manifest(
                store=store or ("zarr" if is_url(folder.path) else "hdf5"), settings=settings
            )
            if not manifest.features:  # nothing was computed yet, so nothing binds us
                surveyed = manifest.surveyed if store in (None, manifest.store) else ()
                manifest = Manifest(store=store or manifest.store, settings=settings, surveyed=surveyed)
            conflicts = manifest.stored.conflicts(settings)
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
        names = {expert.key: expert.name for expert in manifest.stored.experts}
        named = {
            each.key: each.model_copy(update={"name": names.get(each.key, each.name)}) for each in settings.experts
        }
        self.settings = settings.with_experts(named.values())
        self._photo_keys = (ANCHORS, *named)
        self.stored_ids: dict[str, set[str]] = defaultdict(set)
        self.anchor_boxes: dict[str, np.ndarray] = {}
        listed = [(key, shard) for key, shards in manifest.features.items() for shard in shards]
        listed.sort(key=lambda each: each[0] != ANCHORS)
        found = verifying(self._summarise, [{key: shard} for key, shard in listed])
        whole = {shard for (_, shard), summaries in zip(listed, found, strict=True) if self._adopt(summaries)}
        kept = {key: tuple(filter(whole.__contains__, shards)) for key, shards in manifest.features.items()}
        self.manifest = manifest.model_copy(update={"features": kept})
        self._list({}, self.shard_lists.read(of_any_job=True))

    def missing(self, photo_id: str) -> tuple[str, ...]:
        """The keys of the features that this photo still needs."""
        return tuple(key for key in self._photo_keys if photo_id not in self.stored_ids[key])

    def known_photos(self) -> Photos | None:
        """The files that earlier extractions identified, finished or not."""
        parts, contents = [], self.manifest.contents
        for shard in (*([contents.photos] if contents else []), *self.manifest.surveyed):
            with suppress(DamagedShardError):
                parts.append(self.shards.read(shard, Photos))
        return Photos.join(parts) if parts else None

    def note_surveyed(self, photos: Photos) -> None:
        self._commit(surveyed=(*self.manifest.surveyed, self.shards.write("surveyed", photos)))

    def add(self, tables: Mapping[str, Features]) -> None:
        """Store these, and list them together with whatever other ranks have stored meanwhile."""
        shards = {key: self.shards.write(key, table) for key, table in tables.items()}
        self._note({key: ShardSummary.of(table) for key, table in tables.items()})
        self._list(shards, self.shard_lists.read(of_any_job=False))

    def _list(self, own: Mapping[str, Shard], shard_lists: Mapping[str, Mapping[str, Shard]]) -> None:
        added = [own, *(shards for shards in shard_lists.values() if self._adopt(self._summarise(shards)))]
        features = dict(self.manifest.features)
        for key, shard in (pair for shards in added for pair in shards.items()):
            features[key] = (*features.get(key, ()), shard)
        self._commit(features=features)
        self.shard_lists.discard(shard_lists)

    def finish(
        self, expressions: Expressions, photos: Photos, words: Words, unreadable_photos: Sequence[str] = ()
    ) -> None:
        """Make these the cache's expressions, in place of any earlier ones."""
        contents = Contents(
            expressions=self.shards.write("expressions", expressions),
            photos=self.shards.write("photos", photos),
            words=self.shards.write("words", words),
            unreadable_photos=tuple(unreadable_photos),
        )
        earlier = tuple(each for each in self.settings.lacks(self.manifest.stored) if self.stored_ids[each.key])
        self._commit(contents=contents, settings=self.settings, earlier_experts=earlier, surveyed=())
        self.shard_lists.discard(self.shard_lists.names())
        self.shards.keep_only(self.manifest.shards())

    def _summarise(self, shards: Mapping[str, Shard]) -> dict[str, ShardSummary] | None:
        """Summarise shards that belong together, or give None if any of them is damaged."""
        try:
            return {key: ShardSummary.of(self.shards.read(shard, table_under(key))) for key, shard in shards.items()}
        except DamagedShardError as error:
            logger.warning(f"{error.path} is missing or damaged, and will be recomputed.")
            return None

    def _adopt(self, summaries: Mapping[str, ShardSummary] | None) -> bool:
        """Whether they are whole and new. If so, their rows count as stored."""
        if summaries is None:
            return False
        for key, (ids, _) in summaries.items():
            if key != STATES and not self.stored_ids[key].isdisjoint(ids):
                return False
            # An expert's rows are pooled in the anchors' boxes, and recomputed anchors may come in another order.
            if key != STATES and ANCHORS not in summaries and not self.stored_ids[ANCHORS].issuperset(ids):
                return False
        self._note(summaries)
        return True

    def _note(self, summaries: Mapping[str, ShardSummary]) -> None:
        for key, (ids, boxes_xyxy) in summaries.items():
            self.stored_ids[key].update(ids)
            if boxes_xyxy is not None:
                self.anchor_boxes.update(zip(ids, boxes_xyxy, strict=True))

    def _commit(self, **changes: Any) -> None:
        manifest = self.manifest.model_copy(update=changes)
        manifest.write(self.folder)
        self.manifest = manifest
