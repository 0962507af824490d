"""The `extract-features` command."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.cache.folders import Folder, folder_at
from arca.cache.formats import shard_format
from arca.cache.manifest import Manifest
from arca.cache.reader import Cache
from arca.cache.receipts import Receipts
from arca.cache.settings import STATES, FeatureSettings
from arca.cache.shards import ShardFolder
from arca.cache.tables import VAL, Expressions, Photos, Words, phrase_id
from arca.cache.writer import CacheWriter, existing_manifest, previous_table
from arca.extract.advice import advise
from arca.extract.annotations import Row, read_annotations
from arca.extract.annotations.corrections import is_unedited, with_val
from arca.extract.expressions import limit_photos, tabulate
from arca.extract.jobs import Job, plan
from arca.extract.photo_files import list_photos, locate_photos
from arca.extract.presets import choose_preset
from arca.extract.ranks import Ranks
from arca.extract.survey import stamp_photos, survey_photos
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
) -> Path | str:
    """Make `out` a cache of exactly these files' expressions, computing only the features that it lacks.

    `val` is a file of corrected predictions, whose rows become the val split and whose boxes count as annotated.
    `detector` to `size` replace the preset's choices. Returns the cache's path or URL.
    Photos that cannot be decoded raise an error at the very end, when the cache is ready for use without them.
    """
    images, folder, ranks = Path(images), folder_at(out), Ranks.from_torchrun()
    if not ranks.leads:
        _follow(folder, images, device, ranks)
        return folder.path
    models = {"detector": detector, "detector_weights": detector_weights, "experts": experts, "words": words}
    chosen = choose_preset(preset, **models, spans=spans, top_k=top_k, size=size)
    if store:
        shard_format(store)
    if device not in (None, "cpu"):
        _device(device)
    manifest = existing_manifest(folder)
    folder.require_no_writer()
    rows = _rows(annotations, val, images, limit, folder)
    stamps = stamp_photos(rows, images)

    with CacheWriter.open(folder, chosen.settings(manifest.stored if manifest else None), store) as writer:
        photos, unreadable = survey_photos(stamps, images, writer.known_photos(), writer.note_surveyed)
        known = previous_table(folder, "words", Words), previous_table(folder, "expressions", Expressions)
        expressions, vocabulary = tabulate(align_boxes(rows, photos), list(stamps), writer.settings, *known)
        unreadable |= _add_missing_features(writer, photos, images, device, ranks)
        if len(unreadable) == len(stamps):
            raise ArcaError(f"None of the photos can be decoded. Check --images.{listing(list(unreadable.values()))}")
        _add_missing_states(writer, expressions, vocabulary, device)
        left_out = sorted(unreadable)
        writer.finish(*_set_aside(expressions, list(stamps), photos, left_out), vocabulary, left_out)
    if unreadable:
        raise ArcaError(
            f"{len(unreadable):,} of {len(stamps):,} photos could not be decoded. The cache is ready for use without "
            f"them. Replace them or remove their rows, then run this again.{listing(list(unreadable.values()))}"
        )
    if not manifest or writer.manifest.contents != manifest.contents:
        advise(Cache(folder.path))
    return folder.path


def _rows(
    annotations: PathLike | Iterable[PathLike], val: PathLike | None, images: Path, limit: int | None, out: Folder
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


def _add_missing_features(
    writer: CacheWriter, photos: Photos, images: Path, device: str | None, ranks: Ranks
) -> dict[str, str]:
    """Returns what is wrong with each photo that could not be decoded, by name."""
    jobs, ids = plan(writer, photos, ranks.count), photos.ids.tolist()
    total, pending = len(set(ids)), sum(len(job.photos) for job in jobs)
    logger.info(f"{total:,} photos: {total - pending:,} cached, {pending:,} to compute.")
    ranks.from_leader((writer.settings, writer.manifest.store))
    failures = _compute(writer, writer.settings, ranks.deal(jobs), images, device, ranks)
    writer.add({})
    if any(writer.missing(photo_id) for photo_id in set(ids) - failures.keys()):
        raise ArcaError(f"Other ranks' features did not reach {writer.folder}. All machines need the same --out.")
    return {name: failures[each] for name, each in zip(photos.names.tolist(), ids, strict=True) if each in failures}


def _follow(folder: Folder, images: Path, device: str | None, ranks: Ranks) -> None:
    """The part of any rank but the leader."""
    settings, store = ranks.from_leader(None)
    jobs: Sequence[Job] = ranks.deal([])
    if not (Manifest.is_in(folder) and images.is_dir()):
        raise ArcaError(f"Rank {ranks.rank} does not see {folder} and {images}. All machines need to share them.")
    _compute(Receipts(ShardFolder(folder, store)), settings, jobs, images, device, ranks)


def _compute(
    store: CacheWriter | Receipts,
    settings: FeatureSettings,
    jobs: Sequence[Job],
    images: Path,
    device: str | None,
    ranks: Ranks,
) -> dict[str, str]:
    """Waits for all ranks, and returns the failures of all."""
    failures = {}
    if jobs:
        from arca.extract.workers import compute_features  # loads torch, which a rerun with nothing to do is spared

        failures = compute_features(store, settings, jobs, images, _device(device), ranks)
    return dict(ranks.from_all(list(failures.items())))


def _add_missing_states(writer: CacheWriter, rows: Expressions, words: Words, device: str | None) -> None:
    phrases = map(phrase_id, words.words[rows.tokens[rows.has_phrase]].tolist()) if writer.settings.text.states else ()
    if pending := sorted(set(phrases) - writer.stored_ids[STATES]):
        from arca.extract.token_states import compute_states

        compute_states(writer, pending, _device(device))


def _set_aside(
    rows: Expressions, names: Sequence[str], photos: Photos, unreadable: Sequence[str]
) -> tuple[Expressions, Photos]:
    """Renumber the rows' photos, which count along `names`, as `Contents` has it."""
    numbers = {name: number - len(unreadable) for number, name in enumerate(unreadable)}
    photos = photos.take(np.array([name not in numbers for name in photos.names.tolist()]))
    numbers |= {name: number for number, name in enumerate(photos.names.tolist())}
    return replace(rows, photos=np.array([numbers[name] for name in names], np.int32)[rows.photos]), photos


def _device(name: str | None) -> "torch.device":
    from arca.extract.devices import pick_device

    return pick_device(name)
