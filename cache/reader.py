"""Reading a cache. It needs no photo, no model and no network."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import PathLike
from arca.cache.manifest import Manifest
from arca.cache.settings import ANCHORS, ExpertSettings
from arca.cache.shards import DamagedShardError, ShardFolder
from arca.cache.tables import AnchorFeatures, Anchors, Expressions, Photos, Words, distinct

F = TypeVar("F", bound=AnchorFeatures)


class Cache:
    """The expressions, photos and words are read at once; features when they are asked for."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._held: dict[str, Any] = {}
        while True:
            self.manifest = Manifest.read(self.path)
            try:
                return self._read_contents()
            except DamagedShardError:
                if Manifest.read(self.path) == self.manifest:  # or else an extraction has just replaced them
                    raise

    def _read_contents(self) -> None:
        contents = self.manifest.contents
        if contents is None:
            raise ArcaError(f"The extraction into {self.path} did not finish. Run the same extract-features again.")
        self.settings = self.manifest.settings
        self.shards = ShardFolder(self.path, self.manifest.store)
        self.expressions = self.shards.read(contents.expressions, Expressions)
        self.photos = self.shards.read(contents.photos, Photos)
        self.words = self.shards.read(contents.words, Words)

    def hold_features(self) -> None:
        """Read all features now, so that many fits need not."""
        for key, shards in self.manifest.features.items():
            table: type[AnchorFeatures] = Anchors if key == ANCHORS else AnchorFeatures
            self._held[key] = [table.join([self.shards.read(shard, table) for shard in shards])] if shards else []

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(self.expressions.splits.tolist()))

    def select(self, splits: Iterable[str] = (), datasets: Iterable[str] = ()) -> Expressions:
        """The rows of these splits and data sets, in their order. Naming none means all."""
        return select(self.expressions, self.path, splits, datasets)

    def photos_of(self, rows: Expressions) -> tuple[Photos, np.ndarray]:
        """The rows' distinct photos in order of appearance, and each row's number among them."""
        first_rows, numbers = distinct(self.photos.ids[rows.photos])
        return self.photos.take(rows.photos[first_rows]), numbers

    def anchors(self, photo_ids: np.ndarray) -> Anchors:
        return self._features(ANCHORS, Anchors, photo_ids, "Run extract-features again.")

    def expert_features(self, expert: ExpertSettings, photo_ids: np.ndarray) -> np.ndarray:
        """[P, K, C], in the order of the same photos' anchors."""
        remedy = f"Run extract-features again with --expert {expert.source}."
        return self._features(expert.key, AnchorFeatures, photo_ids, remedy).features

    def _features(self, key: str, table: type[F], photo_ids: np.ndarray, remedy: str) -> F:
        on_disk = (self.shards.read(shard, table) for shard in self.manifest.features.get(key, ()))
        found = gather(self._held.get(key, on_disk), photo_ids)
        if found is None:
            raise ArcaError(f"{self.path} lacks features for some of these photos. {remedy}")
        return found


def select(rows: Expressions, source: Path, splits: Iterable[str] = (), datasets: Iterable[str] = ()) -> Expressions:
    def among(column: np.ndarray, names: Iterable[str], kind: str) -> np.ndarray:
        known = {name.casefold(): name for name in dict.fromkeys(column.tolist())}
        matches = []
        for name in [names] if isinstance(names, str) else names:
            if name.casefold() not in known:
                raise ArcaError(f"{source}: {unknown(kind, name, known.values())}")
            matches.append(column == known[name.casefold()])
        return np.any(matches, axis=0) if matches else np.ones(len(column), bool)

    return rows.take(among(rows.splits, splits, "split") & among(rows.datasets, datasets, "data set"))


def gather(tables: Iterable[F], photo_ids: np.ndarray) -> F | None:
    """The rows of these photos, in this order, holding one table at a time. None if any photo is missing."""
    first, numbers = distinct(photo_ids)
    places = dict(zip(photo_ids[first].tolist(), first.tolist(), strict=True))
    columns: dict[str, np.ndarray] = {}
    for table in tables:
        targets = np.array([places.pop(photo_id, -1) for photo_id in table.photo_ids.tolist()])
        for name, column in vars(table).items():
            if name not in columns:
                columns[name] = np.empty((len(photo_ids), *column.shape[1:]), column.dtype)
            columns[name][targets[targets >= 0]] = column[targets >= 0]
        if not places:
            found = type(table)(**columns)
            return found if len(first) == len(photo_ids) else found.take(first[numbers])
    return None
