"""The `extract-features` command."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.cache.folders import folder_at
from arca.cache.formats import shard_format
from arca.cache.reader import Cache
from arca.cache.tables import VAL, Expressions, Photos, Words
from arca.cache.writer import CacheWriter, existing_manifest, previous_table
from arca.extract.advice import advise
from arca.extract.annotations import Row, read_annotations, without_cycle_collection
from arca.extract.annotations.corrections import is_unedited, restore_folders, with_val
from arca.extract.annotations.true_boxes import align_boxes
from arca.extract.annotations.uncorrected import are_unchanged
from arca.extract.jobs.missing import add_missing, follow
from arca.extract.models import naming_all_missing
from arca.extract.photos.finding import list_photos, locate_photos
from arca.extract.photos.survey import stamp_photos, survey_photos
from arca.extract.presets import Preset, choose_preset, require_effect
from arca.extract.replacing import CachedRows, describe_replacement
from arca.extract.runtime.machine import device_name
from arca.extract.runtime.ranks import Ranks, collective
from arca.extract.text.expressions import first_photos, tabulate
from arca.extract.text.tokens import warn_of_cuts

logger = logging.getLogger(__name__)

NOTHING_CORRECTED = "a run would be scored against itself. Correct it first."


@collective
def extract_features(
    annotations: PathLike | Iterable[PathLike] = (),
    *,
    images: PathLike,
    out: PathLike,
    val: PathLike | None = None,
    preset: str | None = None,
    store: str | None = None,
    detector: str | None = None,
    detector_weights: PathLike | None = None,
    experts: Sequence[str] | None = None,
    words: str | None = None,
    spans: str | None = None,
    max_words: int | None = None,
    top_k: int | None = None,
    area_weight: float | None = None,
    size: int | None = None,
    expert_size: int | None = None,
    quantisation: str | None = None,
    limit: int | None = None,
    device: str | None = None,
) -> Path | str:
    """Make `out` a cache of exactly these files' expressions, computing only the features that it lacks.

    `val` is a file of corrected predictions, whose rows become the val split and whose boxes count as annotated.
    Without a `preset`, a cache goes on with its own settings, and a new one gets the default's. `detector` to
    `quantisation` replace single choices. Returns the cache's path or URL.
    Photos that cannot be decoded raise an error at the very end, when the cache is ready for use without them.
    """
    ranks, images, folder = Ranks.joined(), Path(images), folder_at(out)
    if not ranks.leads:
        follow(folder, images, device, ranks)
        return folder.path
    models = {"detector": detector, "detector_weights": detector_weights, "experts": experts, "words": words}
    work = {"size": size, "expert_size": expert_size, "quantisation": quantisation}
    selection = {"top_k": top_k, "area_weight": area_weight, "spans": spans, "max_words": max_words}
    manifest = existing_manifest(folder)
    changes = {key: value for key, value in (models | work | selection).items() if value is not None}
    # Until a cache has features, nothing binds it: its first extraction may have failed on a mistaken flag.
    own = manifest if manifest and manifest.features and not preset else None
    chosen = Preset.of(own).changed(**changes) if own else choose_preset(preset or "default", **changes)
    if store:
        shard_format(store)
    if device:
        device_name(device)
    folder.require_no_writer()
    earlier = CachedRows.read(folder, manifest)
    rows = _rows(annotations, val, images, limit, earlier)
    stamps = stamp_photos(rows, images)

    settings = own.settings if own and not changes else chosen.settings(manifest.stored if manifest else None)
    require_effect(settings, expert_size, quantisation)
    with CacheWriter.open(folder, settings, store) as writer, naming_all_missing(writer.settings):
        photos, unreadable = survey_photos(stamps, images, writer.known_photos(), writer.note_surveyed)
        is_cut_alike = manifest and manifest.settings.text.max_tokens == settings.text.max_tokens
        if limit and earlier and not is_cut_alike:
            raise ArcaError(f"--max-words would change all rows in {folder}. A trial with --limit needs another --out.")
        known = (
            previous_table(folder, "words", Words),
            previous_table(folder, "expressions", Expressions) if is_cut_alike else None,
        )
        expressions, vocabulary = tabulate(align_boxes(rows, photos), list(stamps), writer.settings, *known)
        warn_of_cuts(expressions, settings.text.max_tokens, folder)
        current = CachedRows.of(expressions, list(stamps), photos)
        replaced = describe_replacement(earlier, current, folder, is_trial=bool(limit)) if earlier else []
        unreadable |= add_missing(writer, photos, expressions, vocabulary, images, device, ranks)
        if len(unreadable) == len(stamps):
            raise ArcaError(f"None of the photos can be decoded. Check --images.{listing(list(unreadable.values()))}")
        if val:
            _require_corrections(Path(val), rows, current, writer.anchor_boxes)
        left_out = sorted(unreadable)
        writer.finish(*_set_aside(expressions, list(stamps), photos, left_out), vocabulary, left_out)
    for message in replaced:
        logger.warning(message)
    if unreadable:
        raise ArcaError(
            f"{len(unreadable):,} of {len(stamps):,} photos could not be decoded. The cache is ready for use without "
            f"them. Replace them or remove their rows, then run this again.{listing(sorted(unreadable.values()))}"
        )
    if not manifest or writer.manifest.contents != manifest.contents:
        advise(Cache(folder.path))
    return folder.path


@without_cycle_collection()
def _rows(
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
        kept = first_photos(rows, limit).union(earlier.names if earlier else ())
        rows = [row for row in rows if row.image in kept]
    counts = Counter(row.split for row in rows)
    logger.info(f"Rows by split: {', '.join(f'{split} {count:,}' for split, count in counts.items())}.")
    return rows


def _require_corrections(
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


def _set_aside(
    rows: Expressions, names: Sequence[str], photos: Photos, unreadable: Sequence[str]
) -> tuple[Expressions, Photos]:
    """Renumber the rows' photos, which count along `names`, as `Contents` has it."""
    numbers = {name: number - len(unreadable) for number, name in enumerate(unreadable)}
    photos = photos.take(np.array([name not in numbers for name in photos.names.tolist()]))
    numbers |= {name: number for number, name in enumerate(photos.names.tolist())}
    return replace(rows, photos=np.array([numbers[name] for name in names], np.int32)[rows.photos]), photos
