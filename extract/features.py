"""The `extract-features` command."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.cache.formats import shard_format
from arca.cache.reader import Cache
from arca.cache.tables import VAL, Expressions, Photos, Words, distinct
from arca.cache.writer import CacheWriter, existing_manifest, previous_table
from arca.extract.advice import advise
from arca.extract.annotations import Row, read_annotations
from arca.extract.annotations.corrections import is_unedited, with_val
from arca.extract.expressions import limit_photos, tabulate
from arca.extract.photo_files import list_photos, locate_photos
from arca.extract.photos import survey_photos
from arca.extract.presets import choose_preset
from arca.extract.true_boxes import align_boxes

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)


def extract_features(
    annotations: PathLike | Iterable[PathLike] = (),
    *,
    images: PathLike,
    out: PathLike,
    val: PathLike | None = None,
    preset: str = "default",
    store: str | None = None,
    detector: str | None = None,
    detector_weights: PathLike | None = None,
    experts: Sequence[str] | None = None,
    words: str | None = None,
    spans: str | None = None,
    top_k: int | None = None,
    size: int | None = None,
    limit: int | None = None,
    device: str | None = None,
) -> Path:
    """Make `out` a cache of exactly these files' expressions, computing only the features that it lacks.

    `val` is a file of corrected predictions, whose rows become the val split and whose boxes count as annotated.
    `detector` to `size` replace the preset's choices. Returns the cache's path.
    """
    images, out = Path(images), Path(out)
    models = {"detector": detector, "detector_weights": detector_weights, "experts": experts, "words": words}
    chosen = choose_preset(preset, **models, spans=spans, top_k=top_k, size=size)
    if store:
        shard_format(store)
    if device not in (None, "cpu"):
        _device(device)
    manifest = existing_manifest(out)
    rows = _rows(annotations, val, images, limit, out)
    photos = survey_photos(rows, images, previous_table(out, "photos", Photos))
    rows = align_boxes(rows, photos)

    with CacheWriter.open(out, chosen.settings(manifest.stored if manifest else None), store) as writer:
        known = previous_table(out, "words", Words), previous_table(out, "expressions", Expressions)
        expressions, vocabulary = tabulate(rows, photos, writer.settings, *known)
        _add_missing_features(writer, photos, images, device)
        writer.finish(expressions, photos, vocabulary)
        if not manifest or writer.manifest.contents != manifest.contents:
            advise(Cache(out))
    return out


def _rows(
    annotations: PathLike | Iterable[PathLike],
    val: PathLike | None,
    images: Path,
    limit: int | None,
    out: Path,
) -> list[Row]:
    if not images.is_dir():
        raise ArcaError(f"--images {images} is not a folder.")
    if limit is not None and limit < 1:
        raise ArcaError(f"--limit should be at least 1, not {limit}.")
    rows = read_annotations([annotations] if isinstance(annotations, str | os.PathLike) else annotations)
    if not rows:
        known = previous_table(out, "expressions", Expressions)
        if known and (known.has_phrase & ((known.splits != VAL) | (not val))).any():
            raise ArcaError("The cache has expressions, which would be dropped. Name their files, or another --out.")
        rows = [Row(origin="", image=name, text=None) for name in list_photos(images)]
    if not rows:
        raise ArcaError(f"There are no photos in {images}.")
    rows = locate_photos(limit_photos(rows, limit) if limit else rows, images)
    if val:
        if is_unedited(Path(val)):
            raise ArcaError(f"{val} is as `label` wrote it, so a run would be scored against itself. Correct it first.")
        rows = with_val(rows, locate_photos(read_annotations([val]), images))
    counts = Counter(row.split for row in rows)
    logger.info(f"Rows by split: {', '.join(f'{split} {count:,}' for split, count in counts.items())}.")
    return rows


def _add_missing_features(writer: CacheWriter, photos: Photos, images: Path, device: str | None) -> None:
    photos = photos.take(distinct(photos.ids)[0])
    pending = photos.take(np.array([bool(writer.missing(photo_id)) for photo_id in photos.ids.tolist()]))
    logger.info(f"{len(photos):,} photos: {len(photos) - len(pending):,} cached, {len(pending):,} to compute.")
    if not pending:
        return
    from arca.extract.workers import compute_features  # loads torch, which a rerun with nothing to do is spared

    if failures := compute_features(writer, pending, images, _device(device)):
        raise ArcaError(
            "Some photos could not be decoded. All others are stored: replace these or remove their rows, "
            f"then run the same command again.{listing(failures)}"
        )


def _device(name: str | None) -> "torch.device":
    from arca.extract.devices import pick_device

    return pick_device(name)
