"""Which rows an extraction is to hold: those of its files, of its bare folder, and of its corrected predictions."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from arca.cache.errors import ArcaError
from arca.cache.files import PathLike
from arca.cache.tables import VAL
from arca.extract.annotations import Row, read_annotations, without_cycle_collection
from arca.extract.annotations.corrections import is_unedited, restore_folders, with_val
from arca.extract.annotations.uncorrected import are_unchanged
from arca.extract.photos.finding import list_photos, locate_photos
from arca.extract.replacing import CachedRows

logger = logging.getLogger(__name__)

NOTHING_CORRECTED = "a run would be scored against itself. Correct it first."


@without_cycle_collection()
def gather_rows(
    annotations: PathLike | Iterable[PathLike],
    val: PathLike | None,
    images: Path,
    limit: int | None,
    earlier: CachedRows | None,
) -> list[Row]:
    if not images.is_dir():
        raise ArcaError(f"--images {images} is not a folder.")
    if limit is not None and limit < 1:
        raise ArcaError(f"--limit should be at least 1, not {limit}.")
    rows = read_annotations([annotations] if isinstance(annotations, str | os.PathLike) else annotations)
    if not rows:
        if earlier and (earlier.rows.has_phrase & ((earlier.rows.splits != VAL) | (not val))).any():
            raise ArcaError("The cache has expressions, which would be dropped. Name their files, or another --out.")
        rows = [Row(origin="", image=name, text=None) for name in list_photos(images)]
    if not rows:
        raise ArcaError(f"There are no photos in {images}.")
    rows = locate_photos(rows, images)
    if val:
        if is_unedited(Path(val)):
            raise ArcaError(f"{val} is as `label` wrote it, so {NOTHING_CORRECTED}")
        restore_folders(corrected := locate_photos(read_annotations([val]), images), rows, images)
        rows = with_val(rows, corrected)
    if limit:  # the photos that the cache has already stay
        kept = _first_photos(rows, limit).union(earlier.names if earlier else ())
        rows = [row for row in rows if row.image in kept]
    counts = Counter(row.split for row in rows)
    logger.info(f"Rows by split: {', '.join(f'{split} {count:,}' for split, count in counts.items())}.")
    return rows


def require_corrections(
    val: Path, rows: Sequence[Row], current: CachedRows, anchors_xyxy: Mapping[str, np.ndarray]
) -> None:
    """A copy of `label`'s file has no seal, and a tool may have laid it out anew. Its boxes are still the anchors'."""
    ids = [current.ids.get(row.image, "") if row.bbox and Path(row.file).is_relative_to(val) else "" for row in rows]
    if not (numbers := [number for number, photo_id in enumerate(ids) if photo_id in anchors_xyxy]):
        return
    unchanged = are_unchanged(current.rows.boxes_xyxy[numbers], np.stack([anchors_xyxy[ids[each]] for each in numbers]))
    if unchanged.all():
        raise ArcaError(f"All {len(numbers):,} boxes in {val} are predictions, unchanged, so {NOTHING_CORRECTED}")
    if unchanged.any():
        logger.info(
            f"{unchanged.sum():,} of the {len(numbers):,} boxes in {val} are predictions that were left unchanged."
        )


def _first_photos(rows: Sequence[Row], count: int) -> set[str]:
    """The names of the first photos of each split, in proportion. A higher count only adds to them."""
    by_split: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        by_split[row.split][row.image] = None
    ranked = [(place / len(names), name) for names in by_split.values() for place, name in enumerate(names)]
    return set(list(dict.fromkeys(name for _, name in sorted(ranked)))[:count])
