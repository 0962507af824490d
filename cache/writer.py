"""Adding to a cache. Whenever the writer stops, the manifest describes whole shards only."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import require_own_folder, sole_writer
from arca.cache.manifest import Contents, Manifest
from arca.cache.settings import ANCHORS, FeatureSettings
from arca.cache.shards import DamagedShardError, Shard, ShardFolder, T
from arca.cache.tables import AnchorFeatures, Anchors, Expressions, Photos, Words

logger = logging.getLogger(__name__)


def existing_manifest(path: Path) -> Manifest | None:
    require_own_folder(path, Manifest.FILE, Manifest.KIND)
    return Manifest.read(path) if Manifest.is_in(path) else None


def previous_table(path: Path, name: str, table: type[T]) -> T | None:
    """One of the tables in the cache's `Contents`, if there is an intact one to save work with."""
    manifest = existing_manifest(path)
    if manifest and manifest.contents:
        with suppress(DamagedShardError):
            return ShardFolder(path, manifest.store).read(getattr(manifest.contents, name), table)
    return None


class CacheWriter:
    @classmethod
    @contextmanager
    def open(cls, path: Path, settings: FeatureSettings, store: str | None = None) -> Iterator[Self]:
        """Create the cache, or reopen it if it was made with the same settings. A new one is HDF5 unless told."""
        require_own_folder(path, Manifest.FILE, Manifest.KIND)
        with sole_writer(path):
            manifest = existing_manifest(path) or Manifest(store=store or "hdf5", settings=settings)
            if not manifest.features:  # nothing was computed yet, so nothing binds us
                manifest = Manifest(store=store or manifest.store, settings=settings)
            conflicts = manifest.stored.conflicts(settings)
            if store not in (None, manifest.store):
                conflicts.append(f'store is "{manifest.store}", not "{store}"')
            if conflicts:
                raise ArcaError(
                    f"The cache {path} was made with other settings. Use those, or another --out.{listing(conflicts)}"
                )
            yield cls(path, manifest, settings)

    def __init__(self, path: Path, manifest: Manifest, settings: FeatureSettings) -> None:
        self.path, self.manifest = path, manifest
        self.shards = ShardFolder(path, manifest.store)
        # An expert keeps the name under which it was first cached, even if its folder is renamed.
        names = {expert.key: expert.name for expert in manifest.stored.experts}
        named = {
            each.key: each.model_copy(update={"name": names.get(each.key, each.name)}) for each in settings.experts
        }
        self.settings = settings.with_experts(named.values())
        self.stored_ids: dict[str, set[str]] = defaultdict(set)
        self.anchor_boxes: dict[str, np.ndarray] = {}
        keys = sorted(manifest.features, key=lambda key: key != ANCHORS)
        self._commit(features={key: tuple(s for s in manifest.features[key] if self._adopt(key, s)) for key in keys})

    def missing(self, photo_id: str) -> tuple[str, ...]:
        """The keys of the features that this photo still needs."""
        keys = (ANCHORS, *(expert.key for expert in self.settings.experts))
        return tuple(key for key in keys if photo_id not in self.stored_ids[key])

    def add(self, tables: Mapping[str, AnchorFeatures]) -> None:
        features = dict(self.manifest.features)
        for key, table in tables.items():
            features[key] = (*features.get(key, ()), self.shards.write(key, table))
        self._commit(features=features)
        for key, table in tables.items():
            self._note(key, table)

    def finish(self, expressions: Expressions, photos: Photos, words: Words) -> None:
        """Make these the cache's expressions, in place of any earlier ones."""
        contents = Contents(
            expressions=self.shards.write("expressions", expressions),
            photos=self.shards.write("photos", photos),
            words=self.shards.write("words", words),
        )
        earlier = tuple(each for each in self.settings.lacks(self.manifest.stored) if self.stored_ids[each.key])
        self._commit(contents=contents, settings=self.settings, earlier_experts=earlier)
        self.shards.keep_only(self.manifest.shards())

    def _adopt(self, key: str, shard: Shard) -> bool:
        """Whether a listed shard can stay."""
        try:
            table = self.shards.read(shard, Anchors if key == ANCHORS else AnchorFeatures)
        except DamagedShardError:
            logger.warning("%s is missing or damaged, and will be recomputed.", self.shards.path / shard.name)
            return False
        # An expert's rows are pooled in the anchors' boxes, and recomputed anchors may come in another order.
        if key != ANCHORS and not self.stored_ids[ANCHORS].issuperset(table.photo_ids.tolist()):
            return False
        self._note(key, table)
        return True

    def _note(self, key: str, table: AnchorFeatures) -> None:
        photo_ids = table.photo_ids.tolist()
        self.stored_ids[key].update(photo_ids)
        if isinstance(table, Anchors):
            self.anchor_boxes.update(zip(photo_ids, table.boxes_xyxy, strict=True))

    def _commit(self, **changes: Any) -> None:
        manifest = self.manifest.model_copy(update=changes)
        manifest.write(self.path)
        self.manifest = manifest
