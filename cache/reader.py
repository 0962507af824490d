"""Reading a cache. It needs no photo, no model and no network."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import PathLike
from arca.cache.folders import folder_at
from arca.cache.manifest import Manifest
from arca.cache.outlines import Outline
from arca.cache.settings import ANCHORS, STATES, ExpertSettings, TextSettings
from arca.cache.shards import DamagedShardError, ShardFolder, index_shards
from arca.cache.tables import (
    AnchorFeatures,
    Anchors,
    Expressions,
    Outlines,
    Photos,
    TokenStates,
    Words,
    distinct,
    table_under,
)

logger = logging.getLogger(__name__)

REMEDY = "Run extract-features again"


class Cache:
    """A finished cache, opened for reading.

    Its `expressions`, `photos` and `words` are read at once, and features when they are asked for. `expressions` has
    the rows whose photos could be decoded, and `all_expressions` has the others too.

    If the cache's words were changed and `text` names earlier ones, it is opened as if it still had those.
    """

    def __init__(self, path: PathLike, text: TextSettings | None = None) -> None:
        self.folder = folder_at(path)
        self.path = self.folder.path
        self._indices: dict[str, Any] = {}
        self._row_numbers: dict[str, dict[str, int]] = {}
        while True:
            self.manifest = Manifest.read(self.folder)
            try:
                return self._read_contents(text)
            except DamagedShardError:
                if Manifest.read(self.folder) == self.manifest:  # or else an extraction has just replaced them
                    raise

    def _read_contents(self, text: TextSettings | None) -> None:
        contents = self.manifest.contents
        if contents is None:
            raise ArcaError(f"The extraction into {self.path} did not finish. Run the same extract-features again.")
        stored = self.manifest.text_shards()
        chosen = next((each for each in stored if text and each.settings.identity() == text.identity()), stored[0])
        self.settings = self.manifest.settings.with_text(chosen.settings)
        self.stored = self.manifest.stored.with_text(chosen.settings)  # with the earlier experts too
        self.unreadable_photos = contents.unreadable_photos
        self.shards = ShardFolder(self.folder, self.manifest.store)
        self.photos = self.shards.read(contents.photos, Photos)
        self.words = self.shards.read(chosen.words, Words)
        self.all_expressions = self.shards.read(chosen.expressions, Expressions)
        self.expressions = self.select()
        self.unreadable_rows = len(self.all_expressions) - len(self.expressions)
        if self.unreadable_photos:
            logger.warning(
                f"{self.unreadable_rows:,} rows of {self.path} are left out, as their photos could not be decoded. "
                "Scores count them as misses, and inspect names the photos."
            )

    def select(self, splits: Iterable[str] = (), datasets: Iterable[str] = ()) -> Expressions:
        """Return the readable rows of these splits and data sets, in their order. Naming none means all."""
        rows = select(self.all_expressions, self.path, splits, datasets)
        return rows.take(rows.is_readable) if self.unreadable_photos else rows

    def all_photos(self) -> tuple[list[str], list[Any]]:
        """Return the names and sizes that `all_expressions.photos` indexes. An unreadable photo's size is None."""
        names = [*self.photos.names.tolist(), *self.unreadable_photos]
        return names, self.photos.sizes.tolist() + [None] * len(self.unreadable_photos)

    def photos_of(self, rows: Expressions) -> tuple[Photos, np.ndarray]:
        """Return the rows' distinct photos in order of appearance, and each row's number among them."""
        first_rows, numbers = distinct(distinct(self.photos.ids)[1][rows.photos])
        return self.photos.take(rows.photos[first_rows]), numbers

    def outlines(self, rows: Expressions) -> list[list[Outline]]:
        """Read each row's outlines, whose union is its mask. The list is empty for a row without any, as in train."""
        shard = self.manifest.contents and self.manifest.contents.outlines
        return self.shards.read(shard, Outlines).of(rows) if shard else [[] for _ in range(len(rows))]

    def anchors(self, photo_ids: np.ndarray) -> Anchors:
        """Read the anchors of these photos into memory."""
        return self.stored_anchors(photo_ids).in_memory()

    def expert_features(self, expert: ExpertSettings, photo_ids: np.ndarray) -> np.ndarray:
        """Read an expert's [P, K, C] features into memory, in the order of the same photos' anchors."""
        return np.asarray(self.stored_expert(expert, photo_ids).features)

    def stored_anchors(self, photo_ids: np.ndarray) -> Anchors:
        """Return these photos' anchors, with the lazy columns left unread as `StoredArray`s."""
        rows = self._rows(ANCHORS, photo_ids.tolist(), f"{REMEDY}.")
        return self.index(ANCHORS).take(rows)

    def stored_expert(self, expert: ExpertSettings, photo_ids: np.ndarray) -> AnchorFeatures:
        """Return an expert's table for these photos, with the lazy columns left unread."""
        rows = self._rows(expert.key, photo_ids.tolist(), f"{REMEDY} with --expert {expert.source}.")
        return self.index(expert.key).take(rows)

    def stored_states(self, phrase_ids: Sequence[str]) -> TokenStates:
        """Return the token states of these phrases, with the lazy column left unread."""
        starts = self._rows(STATES, phrase_ids, f"{REMEDY}.")
        lengths = [2 + each.count(" ") for each in phrase_ids]  # [CLS] and the words
        return self.index(STATES).take(np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + range(sum(lengths)))

    def index(self, key: str) -> Any:
        """Return the table of all features under a key, with its lazy columns unread. Its shards are verified once."""
        if key not in self._indices:
            self._indices[key] = index_shards(self.shards, self.manifest.features[key], table_under(key))
        return self._indices[key]

    def _rows(self, key: str, ids: Sequence[str], remedy: str) -> np.ndarray:
        """Find the rows of these photos or phrases in `index(key)`."""
        if key not in self._row_numbers:
            stored = self.index(key).ids.tolist() if self.manifest.features.get(key) else []
            self._row_numbers[key] = {each: row for row, each in enumerate(stored)}
        rows = self._row_numbers[key]
        if not (rows and rows.keys() >= set(ids)):
            raise ArcaError(f"{self.path} lacks features for some of these rows. {remedy}")
        return np.array([rows[each] for each in ids], np.int64)


def select(rows: Expressions, path: PathLike, splits: Iterable[str] = (), datasets: Iterable[str] = ()) -> Expressions:
    """Return the rows of these splits and data sets, whatever their letter case. Messages name the rows' `path`."""

    def among(column: np.ndarray, names: Iterable[str], kind: str) -> np.ndarray:
        known = {name.casefold(): name for name in dict.fromkeys(column.tolist())}
        matches = []
        for name in [names] if isinstance(names, str) else names:
            if name.casefold() not in known:
                raise ArcaError(f"{path}: {unknown(kind, name, known.values())}")
            matches.append(column == known[name.casefold()])
        return np.any(matches, axis=0) if matches else np.ones(len(column), bool)

    chosen = among(rows.splits, splits, "split") & among(rows.datasets, datasets, "data set")
    return rows if chosen.all() else rows.take(chosen)
