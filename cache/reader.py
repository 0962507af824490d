"""Reading a cache. It needs no photo, no model and no network."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import PathLike
from arca.cache.folders import folder_at
from arca.cache.manifest import Manifest
from arca.cache.settings import ANCHORS, STATES, ExpertSettings
from arca.cache.shards import DamagedShardError, ShardFolder
from arca.cache.stored_arrays import index_shards
from arca.cache.tables import AnchorFeatures, Anchors, Expressions, Photos, TokenStates, Words, distinct, table_under

logger = logging.getLogger(__name__)

REMEDY = "Run extract-features again"


class Cache:
    """The expressions, photos and words are read at once; features when they are asked for."""

    def __init__(self, path: PathLike) -> None:
        self.folder = folder_at(path)
        self.path = self.folder.path
        self._indices: dict[str, Any] = {}
        self._row_numbers: dict[str, dict[str, int]] = {}
        while True:
            self.manifest = Manifest.read(self.folder)
            try:
                return self._read_contents()
            except DamagedShardError:
                if Manifest.read(self.folder) == self.manifest:  # or else an extraction has just replaced them
                    raise

    def _read_contents(self) -> None:
        contents = self.manifest.contents
        if contents is None:
            raise ArcaError(f"The extraction into {self.path} did not finish. Run the same extract-features again.")
        self.settings, self.unreadable_photos = self.manifest.settings, contents.unreadable_photos
        self.shards = ShardFolder(self.folder, self.manifest.store)
        self.photos = self.shards.read(contents.photos, Photos)
        self.words = self.shards.read(contents.words, Words)
        self.as_annotated = self.expressions = self.shards.read(contents.expressions, Expressions)
        if self.unreadable_photos:
            self.expressions = self.as_annotated.take(self.as_annotated.photos >= 0)
            logger.warning(
                f"{len(self.as_annotated) - len(self.expressions):,} rows of {self.path} are left out, as their photos "
                "could not be decoded. Scores count them as misses, and inspect names the photos."
            )

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(self.expressions.splits.tolist()))

    def select(self, splits: Iterable[str] = (), datasets: Iterable[str] = ()) -> Expressions:
        """The rows of these splits and data sets, in their order. Naming none means all."""
        rows = select(self.as_annotated, self.path, splits, datasets)
        return rows.take(rows.photos >= 0) if self.unreadable_photos else rows

    def photos_of(self, rows: Expressions) -> tuple[Photos, np.ndarray]:
        """The rows' distinct photos in order of appearance, and each row's number among them."""
        first_rows, numbers = distinct(distinct(self.photos.ids)[1][rows.photos])
        return self.photos.take(rows.photos[first_rows]), numbers

    def anchors(self, photo_ids: np.ndarray) -> Anchors:
        return self.stored_anchors(photo_ids).in_memory()

    def expert_features(self, expert: ExpertSettings, photo_ids: np.ndarray) -> np.ndarray:
        """[P, K, C], in the order of the same photos' anchors."""
        return np.asarray(self.stored_expert(expert, photo_ids).features)

    # In the tables of the next three, the float16 columns are `StoredArray`s, which take no memory.

    def stored_anchors(self, photo_ids: np.ndarray) -> Anchors:
        rows = self._rows(ANCHORS, photo_ids.tolist(), f"{REMEDY}.")
        return self.index(ANCHORS).take(rows)

    def stored_expert(self, expert: ExpertSettings, photo_ids: np.ndarray) -> AnchorFeatures:
        rows = self._rows(expert.key, photo_ids.tolist(), f"{REMEDY} with --expert {expert.source}.")
        return self.index(expert.key).take(rows)

    def stored_states(self, phrase_ids: Sequence[str]) -> TokenStates:
        starts, lengths = self._rows(STATES, phrase_ids, f"{REMEDY}."), [2 + each.count(" ") for each in phrase_ids]
        return self.index(STATES).take(np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + range(sum(lengths)))

    def index(self, key: str) -> Any:
        """All features under a key. Their shards are verified once, however often this is asked."""
        if key not in self._indices:
            self._indices[key] = index_shards(self.shards, self.manifest.features[key], table_under(key))
        return self._indices[key]

    def _rows(self, key: str, ids: Sequence[str], remedy: str) -> np.ndarray:
        if key not in self._row_numbers:
            stored = self.index(key).ids.tolist() if self.manifest.features.get(key) else []
            self._row_numbers[key] = {each: row for row, each in enumerate(stored)}
        rows = self._row_numbers[key]
        if not (rows and rows.keys() >= set(ids)):
            raise ArcaError(f"{self.path} lacks features for some of these rows. {remedy}")
        return np.array([rows[each] for each in ids], np.int64)


def select(
    rows: Expressions, source: PathLike, splits: Iterable[str] = (), datasets: Iterable[str] = ()
) -> Expressions:
    def among(column: np.ndarray, names: Iterable[str], kind: str) -> np.ndarray:
        known = {name.casefold(): name for name in dict.fromkeys(column.tolist())}
        matches = []
        for name in [names] if isinstance(names, str) else names:
            if name.casefold() not in known:
                raise ArcaError(f"{source}: {unknown(kind, name, known.values())}")
            matches.append(column == known[name.casefold()])
        return np.any(matches, axis=0) if matches else np.ones(len(column), bool)

    chosen = among(rows.splits, splits, "split") & among(rows.datasets, datasets, "data set")
    return rows if chosen.all() else rows.take(chosen)
