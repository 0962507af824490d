"""What an extraction would take from the rows that a cache has. Earlier runs are scored on those."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.folders import Folder
from arca.cache.manifest import Manifest
from arca.cache.tables import Expressions, Photos
from arca.cache.writer import previous_table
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
        """Read a cache's rows, or give None if it is new or they are damaged.

        If only the table of photos is damaged, the rows still count, and `names` and `ids` are empty.
        """
        if not (manifest and manifest.contents and (rows := previous_table(folder, "expressions", Expressions))):
            return None
        if photos := previous_table(folder, "photos", Photos):
            return cls.of(rows, [*photos.names.tolist(), *manifest.contents.unreadable_photos], photos)
        return cls(rows, [], {})

    def contents(self, names: Sequence[str]) -> list[tuple[Any, ...]]:
        """Each row as its split, its photo's place in `names`, its text, its data set and its box."""
        rows = self.rows
        boxes = np.nan_to_num(np.c_[rows.boxes_xyxy, rows.box_scores], nan=-1)
        photos = [names[photo] if names else "" for photo in rows.photos.tolist()]
        columns = rows.splits.tolist(), photos, rows.texts.tolist(), rows.datasets.tolist()
        return list(zip(*columns, map(np.ndarray.tobytes, boxes), strict=True))


@without_cycle_collection()
def describe_replacement(old: CachedRows, new: CachedRows, cache: Folder, is_trial: bool) -> list[str]:
    """Messages that say which rows and photos go. A trial, with --limit, may only add."""
    if is_trial and not old.names:
        raise trial_refusal(f"The list of photos in {cache} is damaged, and only an extraction of all rows mends it.")
    messages = []
    by_id, present = {photo_id: name for name, photo_id in new.ids.items()}, set(new.names)
    renamed = [name if name in present else by_id.get(old.ids.get(name, ""), name) for name in old.names]
    old_rows = old.contents(renamed)
    new_rows = new.contents(new.names if old.names else [])  # without the old names, photos are not compared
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
            raise trial_refusal(f"This would replace {what}.", lines)
        messages.append(f"Replaced {what}. Earlier runs' scores on it may change.{listing(lines)}")
    if changed := [name for name, photo_id in old.ids.items() if new.ids.get(name, photo_id) != photo_id]:
        if is_trial:
            raise trial_refusal(f"This would replace {len(changed):,} photos in {cache}.", changed)
        messages.append(
            f"Replaced {len(changed):,} photos in {cache}, which were edited, or are now turned or scaled otherwise. "
            f"Check that their boxes still fit.{listing(changed)}"
        )
    return messages


def trial_refusal(cause: str, details: Sequence[str] = ()) -> ArcaError:
    """The error for an extraction with --limit that could take something from its cache."""
    return ArcaError(f"{cause} A trial with --limit needs another --out.{listing(details)}")
