"""What an extraction would take from the rows that a cache has. Earlier runs are scored on those."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.folders import Folder
from arca.cache.manifest import Manifest
from arca.cache.shards import DamagedShardError, ShardFolder
from arca.cache.tables import Expressions, Photos
from arca.extract.annotations import without_cycle_collection


class CachedRows(NamedTuple):
    rows: Expressions
    names: list[str]  # of the photos, as `rows.photos` numbers them
    ids: dict[str, str]  # by name, of those that can be decoded

    @classmethod
    def of(cls, rows: Expressions, names: Sequence[str], photos: Photos) -> Self:
        return cls(rows, list(names), dict(zip(photos.names.tolist(), photos.ids.tolist(), strict=True)))

    @classmethod
    def read(cls, folder: Folder, manifest: Manifest | None) -> Self | None:
        """None for a new cache, and where its tables are damaged."""
        if manifest and (contents := manifest.contents):
            shards = ShardFolder(folder, manifest.store)
            with suppress(DamagedShardError):
                photos = shards.read(contents.photos, Photos)
                names = [*photos.names.tolist(), *contents.unreadable_photos]
                return cls.of(shards.read(contents.expressions, Expressions), names, photos)
        return None

    def contents(self, names: Sequence[str]) -> list[tuple[Any, ...]]:
        """Each row as its split, its photo's place in `names`, its text, its data set and its box."""
        rows = self.rows
        boxes = np.nan_to_num(np.c_[rows.boxes_xyxy, rows.box_scores], nan=-1)
        photos, box_bytes = [names[photo] for photo in rows.photos.tolist()], map(np.ndarray.tobytes, boxes)
        return list(
            zip(rows.splits.tolist(), photos, rows.texts.tolist(), rows.datasets.tolist(), box_bytes, strict=True)
        )


@without_cycle_collection()
def describe_replacement(old: CachedRows, new: CachedRows, cache: Folder, is_trial: bool) -> list[str]:
    """Messages that say which rows and photos go. A trial, with --limit, may only add."""
    messages = []
    by_id, present = {photo_id: name for name, photo_id in new.ids.items()}, set(new.names)
    renamed = [name if name in present else by_id.get(old.ids.get(name, ""), name) for name in old.names]
    old_rows, new_rows = old.contents(renamed), new.contents(new.names)
    gone = Counter() if old_rows == new_rows[: len(old_rows)] else Counter(old_rows) - Counter(new_rows)
    # A photo that came without phrases loses nothing by gaining some.
    lost = Counter(split for split, photo, text, *_ in gone.elements() if text or photo not in present)
    if lost:
        before, after = Counter(old.rows.splits.tolist()), Counter(new.rows.splits.tolist())
        lines = [
            f"{split}: {count:,} of {before[split]:,}, and it will have {after[split]:,}"
            for split, count in lost.items()
        ]
        what = f"{lost.total():,} of the {len(old.rows):,} rows in {cache}"
        if is_trial:
            raise ArcaError(f"This would replace {what}. A trial with --limit needs another --out.{listing(lines)}")
        messages.append(f"Replaced {what}. Earlier runs' scores on it may change.{listing(lines)}")
    if changed := [name for name, photo_id in old.ids.items() if new.ids.get(name, photo_id) != photo_id]:
        if is_trial:
            raise ArcaError(
                f"This would replace {len(changed):,} photos in {cache}. A trial with --limit needs another --out."
                f"{listing(changed)}"
            )
        messages.append(
            f"Replaced {len(changed):,} photos in {cache}, which were edited, or are now turned or scaled otherwise. "
            f"Check that their boxes still fit.{listing(changed)}"
        )
    return messages
