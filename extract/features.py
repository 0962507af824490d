"""The `extract-features` command, which brings a cache up to date with some annotation files and photos."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.cache.folders import folder_at
from arca.cache.formats import shard_format
from arca.cache.reader import Cache
from arca.cache.settings import TextSettings
from arca.cache.tables import Expressions, Photos
from arca.cache.writer import CacheWriter, existing_manifest
from arca.extract.advice import advise
from arca.extract.annotations.true_boxes import align_boxes
from arca.extract.examples.settings import settings_from_examples
from arca.extract.gathering import (
    CachedRows,
    describe_replacement,
    gather_rows,
    require_corrections,
    trial_refusal,
    within_limit,
)
from arca.extract.jobs.workers import add_missing, follow
from arca.extract.models import naming_all_missing
from arca.extract.photos.survey import stamp_photos, survey_photos
from arca.extract.presets import Preset, choose_preset, require_effect
from arca.extract.runtime.machine import device_name
from arca.extract.runtime.ranks import Ranks, collective
from arca.extract.text.earlier import tabulate_all
from arca.extract.text.expressions import outlines_of
from arca.extract.text.languages import foreign_files
from arca.extract.text.spans import WHOLE
from arca.extract.text.tokens import warn_of_cuts
from arca.extract.text.vectors import ENGLISH, MULTILINGUAL, is_multilingual

logger = logging.getLogger(__name__)


@collective
def extract_features(
    annotations: PathLike | Iterable[PathLike] = (),
    *,
    images: PathLike,
    out: PathLike,
    val: PathLike | None = None,
    examples: PathLike | None = None,
    preset: str | None = None,
    store: str | None = None,
    detector: str | None = None,
    detector_weights: PathLike | None = None,
    segmenter: str | None = None,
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
    `examples` is a file, a folder or an archive with a few boxes of each class, from which the detector is learned.
    Without a `preset`, a cache goes on with its own settings, and a new one gets the default's, or the multilingual
    one's if a file is plainly not in English. Each keyword from `detector` to `quantisation` replaces one of the
    preset's choices. Returns the cache's path or URL.
    Photos that cannot be decoded raise an error at the very end, when the cache is ready for use without them.
    """
    ranks = Ranks.joined()
    images, folder = Path(images), folder_at(out)
    if not ranks.leads:
        follow(folder, images, device, ranks)
        return folder.path
    models: dict[str, Any] = {"detector": detector, "detector_weights": detector_weights, "segmenter": segmenter}
    models |= {"experts": experts, "words": words}
    work = {"size": size, "expert_size": expert_size, "quantisation": quantisation}
    selection = {"top_k": top_k, "area_weight": area_weight, "spans": spans, "max_words": max_words}
    manifest = existing_manifest(folder)
    changes = {key: value for key, value in (models | work | selection).items() if value is not None}
    # Until a cache has features, nothing binds it: its first extraction may have failed on a mistaken flag.
    own = manifest if manifest and manifest.features and not preset else None
    chosen = Preset.continuing(own, **changes) if own else choose_preset(preset or "default", **changes)
    if store:
        shard_format(store)
    if device:
        device_name(device)
    if limit is not None and limit < 1:
        raise ArcaError(f"--limit should be at least 1, not {limit}.")
    folder.require_no_writer()
    earlier = CachedRows.read(folder, manifest)
    rows = gather_rows(annotations, val, images, earlier)
    foreign = foreign_files(rows)  # before --limit, so that a trial chooses as the whole extraction would
    if foreign and not (own or preset or words):
        chosen = choose_preset(MULTILINGUAL, **changes)
        logger.warning(
            f"The phrases in {foreign[0]} are not English, so this cache gets --preset {MULTILINGUAL}. "
            "To overrule that, give --preset default."
        )
    rows = within_limit(rows, limit, earlier)
    stamps = stamp_photos(rows, images)
    names = list(stamps)

    if examples:
        settings = settings_from_examples(Path(examples), images, chosen, changes, manifest, device)
    else:
        settings = own.settings if own and not changes else chosen.settings(manifest)
    require_effect(settings, expert_size, quantisation)
    with CacheWriter.open(folder, settings, store) as writer, naming_all_missing(writer.settings):
        if foreign:
            _warn_if_english(settings.text, foreign[0])
        photos, unreadable = survey_photos(stamps, images, writer.known_photos(), writer.note_surveyed)
        is_cut_alike = manifest and manifest.settings.text.max_tokens == settings.text.max_tokens
        if limit and earlier and not is_cut_alike:
            raise trial_refusal(f"--max-words would change all rows in {folder}.")
        rows = align_boxes(rows, photos)
        (_, expressions, vocabulary), *earlier_words = tabulate_all(writer, rows, names)
        warn_of_cuts(expressions, settings.text.max_tokens, settings.text, folder)
        current = CachedRows.of(expressions, names, photos)
        replaced = describe_replacement(earlier, current, folder, is_trial=bool(limit)) if earlier else []
        unreadable |= add_missing(writer, photos, expressions, vocabulary, images, device, ranks)
        if len(unreadable) == len(stamps):
            raise ArcaError(f"None of the photos can be decoded. Check --images.{listing(list(unreadable.values()))}")
        if val:
            require_corrections(Path(val), rows, current, writer.anchor_boxes)
        left_out = sorted(unreadable)
        expressions, photos = _without_unreadable(expressions, names, photos, left_out)
        earlier_words = [
            each._replace(expressions=replace(each.expressions, photos=expressions.photos)) for each in earlier_words
        ]
        writer.finish(expressions, photos, vocabulary, left_out, earlier_words, outlines_of(rows))
    if manifest and earlier_words and manifest.settings.text.identity() != settings.text.identity():
        logger.info(f"New fits on {folder} get the new words and subjects. Earlier runs go on with their own.")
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


def _warn_if_english(text: TextSettings, foreign_file: str) -> None:
    """Warn if a file in another language is read as English. Whoever chose words and subjects for it is left alone."""
    if not is_multilingual(text) and (text.name in ENGLISH or text.spans != WHOLE):
        cost = "and another --out" if text.states else f"as --preset {MULTILINGUAL} has. That recomputes no photo"
        logger.warning(
            f"The phrases in {foreign_file} are not English, but are read as English, with {text.name}. "
            f"Run this again with --words {MULTILINGUAL}, {cost}."
        )


def _without_unreadable(
    rows: Expressions, names: Sequence[str], photos: Photos, unreadable: Sequence[str]
) -> tuple[Expressions, Photos]:
    """Take the unreadable photos out of `photos`, and renumber the rows' photos to match.

    `rows.photos` indexes `names` at first. Afterwards it is numbered as `Expressions.is_readable` describes.
    """
    numbers = {name: number - len(unreadable) for number, name in enumerate(unreadable)}
    photos = photos.take(np.array([name not in numbers for name in photos.names.tolist()]))
    numbers |= {name: number for number, name in enumerate(photos.names.tolist())}
    return replace(rows, photos=np.array([numbers[name] for name in names], np.int32)[rows.photos]), photos
