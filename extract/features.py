"""The `extract-features` command, which brings a cache up to date with some annotation files and photos."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.cache.folders import folder_at
from arca.cache.formats import shard_format
from arca.cache.reader import Cache
from arca.cache.settings import TextSettings
from arca.cache.tables import Expressions, Photos, subject_mask
from arca.cache.writer import CacheWriter, existing_manifest
from arca.extract.annotations.true_boxes import align_boxes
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
from arca.extract.text.languages import foreign_files
from arca.extract.text.spans import WHOLE
from arca.extract.text.tokens import split_words, warn_of_cuts
from arca.extract.text.vectors import ENGLISH, MULTILINGUAL, is_multilingual
from arca.extract.text.vocabulary import nouns

logger = logging.getLogger(__name__)


FEW_SUBJECTS = 0.25  # below this share of known subjects, the detector may not suit the phrases
CONFIDENT, MANY_PHOTOS = 0.7, 0.5  # an objectness, and a share of the photos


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
    models = {"detector": detector, "detector_weights": detector_weights, "experts": experts, "words": words}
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

    settings = own.settings if own and not changes else chosen.settings(manifest)
    require_effect(settings, expert_size, quantisation)
    with CacheWriter.open(folder, settings, store) as writer, naming_all_missing(writer.settings):
        if foreign:
            _warn_if_english(settings.text, foreign[0])
        photos, unreadable = survey_photos(stamps, images, writer.known_photos(), writer.note_surveyed)
        is_cut_alike = manifest and manifest.settings.text.max_tokens == settings.text.max_tokens
        if limit and earlier and not is_cut_alike:
            raise trial_refusal(f"--max-words would change all rows in {folder}.")
        (_, expressions, vocabulary), *earlier_words = tabulate_all(writer, align_boxes(rows, photos), names)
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
        writer.finish(expressions, photos, vocabulary, left_out, earlier_words)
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


def advise(cache: Cache) -> None:
    """Warn if the detector does not seem to suit the data. This needs no true boxes."""
    detector = cache.settings.detector
    share = subjects_known(cache)
    if share is not None and share < FEW_SUBJECTS:
        logger.warning(
            f"Only {share:.0%} of the phrases' subjects name one of {detector.name}'s classes, so it may not propose "
            "what they refer to. --detector owlv2 needs no classes."
        )
    crowded = np.mean(cache.stored_anchors(cache.photos.ids).objectness.min(1) > CONFIDENT)
    if crowded > MANY_PHOTOS:
        logger.warning(
            f"In {crowded:.0%} of the photos even the last of the {detector.top_k} anchors is a confident detection, "
            "so objects are being left out. Try a larger --top-k."
        )


def subjects_known(cache: Cache) -> float | None:
    """Return the share of phrases whose subject has a word from one of the detector's class names.

    It is None if the detector has no classes, or the phrases have no English subjects.
    """
    rows, classes = cache.expressions, cache.settings.detector.classes
    if not classes or cache.settings.text.spans == WHOLE or not rows.has_phrase.any():
        return None
    names = set(split_words(" ".join(noun for name in classes for noun in nouns(name)))) - {"or"}
    names = {name + ending for name in names if len(name) > 1 for ending in ("", "s", "es")}
    is_name = np.array([word in names for word in cache.words.words.tolist()])
    return float(np.mean((is_name[rows.tokens] & subject_mask(rows.subject_spans, rows.tokens.shape[1])).any(1)))
