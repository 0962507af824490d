"""Gathering the rows that a cache is to hold, and comparing them with those that it has.

Earlier runs are scored on a cache's rows, so an extraction says what it replaces, and a trial with --limit may only
add.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.cache.folders import Folder
from arca.cache.manifest import Manifest
from arca.cache.tables import VAL, Expressions, Photos
from arca.cache.writer import previous_table
from arca.extract.annotations import Row, read_annotations
from arca.extract.annotations.corrections import are_unchanged, is_unedited, restore_folders, with_val
from arca.extract.photos.finding import list_photos, locate_photos
from arca.extract.runtime.collector import without_cycle_collection

logger = logging.getLogger(__name__)


Paths = PathLike | Iterable[PathLike]  # one, or several
NOTHING_CORRECTED = "a run would be scored against itself. Correct it first."


class CachedRows(NamedTuple):
    """A cache's expressions, with the names and ids of their photos."""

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
        """Return each row as a tuple that can be compared: its split, photo, text, data set and boxes.

        `names` gives the name to use for each photo. If it is empty, all rows get the same.
        """
        rows = self.rows
        single = np.nan_to_num(np.c_[rows.boxes_xyxy, rows.box_scores, rows.lists_nothing], nan=-1)
        boxes = list(map(np.ndarray.tobytes, single))
        several = np.flatnonzero(rows.several_xyxy.counts)
        for number, boxes_xyxy in zip(several.tolist(), rows.several_xyxy[several].lists(), strict=True):
            boxes[number] += boxes_xyxy.tobytes()
        photos = [names[photo] if names else "" for photo in rows.photos.tolist()]
        columns = rows.splits.tolist(), photos, rows.texts.tolist(), rows.datasets.tolist()
        return list(zip(*columns, boxes, strict=True))


@without_cycle_collection()
def describe_replacement(old: CachedRows, new: CachedRows, cache: Folder, is_trial: bool) -> list[str]:
    """Return messages that say which rows and photos `new` would replace. For a trial, any such loss is an error."""
    if is_trial and not old.names:
        raise trial_refusal(f"The list of photos in {cache} is damaged, and only an extraction of all rows mends it.")
    messages = []
    present = set(new.names)
    by_id = {photo_id: name for name, photo_id in new.ids.items()}
    renamed = [name if name in present else by_id.get(old.ids.get(name, ""), name) for name in old.names]
    old_rows = old.contents(renamed)
    new_rows = new.contents(new.names if old.names else [])  # without the old names, photos are not compared
    gone = Counter() if old_rows == new_rows[: len(old_rows)] else Counter(old_rows) - Counter(new_rows)
    # A photo that came without phrases loses nothing by gaining some.
    lost = Counter(split for split, photo, text, *_ in gone.elements() if text or photo not in present)
    if lost:
        before, after = Counter(old.rows.splits.tolist()), Counter(new.rows.splits.tolist())
        lines = [f"{split}: {lost[split]:,} of {before[split]:,}, and it will have {after[split]:,}" for split in lost]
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
    """Make the error for an extraction with --limit that could take something from its cache."""
    return ArcaError(f"{cause} A trial with --limit needs another --out.{listing(details)}")


@without_cycle_collection()
def gather_rows(annotations: Paths, val: PathLike | None, images: Path, earlier: CachedRows | None) -> list[Row]:
    """Read the annotation files' rows, find their photos, and apply --val.

    Without annotation files, each photo in `images` gets a row without text.
    """
    if not images.is_dir():
        raise ArcaError(f"--images {images} is not a folder.")
    rows = read_annotations([annotations] if isinstance(annotations, str | os.PathLike) else annotations)
    if not rows:
        if earlier and (earlier.rows.has_phrase & ((earlier.rows.splits != VAL) | (not val))).any():
            raise ArcaError("The cache has expressions, which would be dropped. Name their files, or another --out.")
        rows = [Row(place="", image=name, text=None) for name in list_photos(images)]
    if not rows:
        raise ArcaError(f"There are no photos in {images}.")
    rows = locate_photos(rows, images)
    if val:
        if is_unedited(Path(val)):
            raise ArcaError(f"{val} is as `label` wrote it, so {NOTHING_CORRECTED}")
        corrected = locate_photos(read_annotations([val]), images)
        restore_folders(corrected, rows, images)
        rows = with_val(rows, corrected)
    return rows


def within_limit(rows: list[Row], limit: int | None, earlier: CachedRows | None) -> list[Row]:
    """Apply --limit, under which the photos that the cache already has stay, and say how many rows there are."""
    if limit:
        kept = _first_photos(rows, limit).union(earlier.names if earlier else ())
        rows = [row for row in rows if row.image in kept]
    counts = Counter(row.split for row in rows)
    logger.info(f"Rows by split: {', '.join(f'{split} {count:,}' for split, count in counts.items())}.")
    return rows


def require_corrections(
    val: Path, rows: Sequence[Row], current: CachedRows, anchors_xyxy: Mapping[str, np.ndarray]
) -> None:
    """Refuse a --val file whose boxes are all unchanged predictions, which shows in their being anchors' boxes.

    This catches what `is_unedited` misses: a copy of `label`'s file, or one that a tool has written anew.
    Removing a wrong box is a correction too, which shows in its row's having more scores than boxes.
    """
    is_of_val = lru_cache(lambda file: Path(file).is_relative_to(val))
    ids = [current.ids.get(row.image, "") if is_of_val(row.file) else "" for row in rows]
    numbers = np.flatnonzero([photo_id in anchors_xyxy for photo_id in ids])
    targets = current.rows.take(numbers).targets_xyxy
    if not targets.values.size:
        return
    unchanged = are_unchanged(targets.values, np.stack([anchors_xyxy[ids[each]] for each in numbers[targets.owners]]))
    boxes = f"{len(unchanged):,} boxes in {val}"
    if unchanged.all() and not any(rows[each].is_edited for each in numbers.tolist()):
        raise ArcaError(f"All {boxes} are predictions, unchanged, so {NOTHING_CORRECTED}")
    if unchanged.any():
        logger.info(f"{unchanged.sum():,} of the {boxes} are predictions that were left unchanged.")


def _first_photos(rows: Sequence[Row], count: int) -> set[str]:
    """Pick `count` photos from the starts of the splits, in proportion. A higher count only adds to them."""
    by_split: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        by_split[row.split][row.image] = None
    ranked = [(place / len(names), name) for names in by_split.values() for place, name in enumerate(names)]
    return set(list(dict.fromkeys(name for _, name in sorted(ranked)))[:count])
