"""Which of a cache's rows a fit trains on, and which of their boxes, if any, it may see."""

import logging
import math
from dataclasses import replace

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.files import digest
from arca.cache.tables import PADDING, TRAIN, VAL, Expressions
from arca.extract.photos.fingerprints import find_copies
from arca.train.recipes import Recipe

logger = logging.getLogger(__name__)


def training_rows(cache: Cache, recipe: Recipe) -> tuple[Expressions, Expressions]:
    """Select the train rows to train on, and those that `held_out_share` keeps back."""
    for dataset in recipe.datasets:
        if not cache.select([TRAIN], [dataset]):
            raise ArcaError(f"The data set '{dataset}' has no rows in the split '{TRAIN}' of {cache.path}.")
    rows = _without_leaks(cache, cache.select([TRAIN], recipe.datasets), cache.select(datasets=recipe.datasets))
    rows = _without_unfound_phrases(rows)
    photos, photo_of_row = cache.photos_of(rows)
    # The order is the same for every seed, and a smaller share is part of a larger one.
    ranks = np.argsort(np.argsort([digest([photo_id]) for photo_id in photos.ids.tolist()]))[photo_of_row]
    first = math.ceil(recipe.held_out_share * len(photos))
    count = math.ceil(recipe.train_share * (len(photos) - first))
    if count < 2:
        raise ArcaError(
            f"The split '{TRAIN}' of {cache.path} gives {count} photos to train on. "
            "A fit needs at least 2: add rows, and run extract-features again."
        )
    return rows.take((first <= ranks) & (ranks < first + count)), rows.take(ranks < first)


def val_rows(cache: Cache, recipe: Recipe) -> Expressions:
    """Select the val rows of the data sets that the recipe trains on."""
    rows = cache.select(datasets=recipe.datasets)
    return rows.take(rows.splits == VAL)


def _without_unfound_phrases(rows: Expressions) -> Expressions:
    """Keep only the photo of a row for which a model found nothing. Its phrase is not known to be true or false."""
    is_unfound = (rows.lists_nothing & ~rows.has_no_target)[:, None]
    if not is_unfound.any():
        return rows
    logger.info(f"Leaving out {is_unfound.sum():,} train phrases that are predicted to have no target.")
    tokens, spans = np.where(is_unfound, PADDING, rows.tokens), np.where(is_unfound, 0, rows.subject_spans)
    return replace(rows, tokens=tokens, subject_spans=spans)


def words_of(cache: Cache, rows: Expressions) -> list[str]:
    """List the distinct words of these rows' phrases."""
    return cache.words.words[np.setdiff1d(rows.tokens, PADDING)].tolist()


def _without_leaks(cache: Cache, rows: Expressions, all_splits: Expressions) -> Expressions:
    """Leave out train rows whose photo is in another data set's val or test split.

    The RefCOCO sets share photos across their splits. One set alone keeps its official train split whole.
    """
    datasets = set(rows.datasets.tolist())
    held_out = all_splits.take(~np.strings.startswith(all_splits.splits, TRAIN))
    photo_ids, leaks = cache.photos.ids[rows.photos].tolist(), np.zeros(len(rows), bool)
    for dataset in datasets if len(datasets) > 1 else ():
        of_others = set(cache.photos.ids[held_out.photos[held_out.datasets != dataset]].tolist())
        leaks |= (rows.datasets == dataset) & np.array([photo_id in of_others for photo_id in photo_ids])
    if leaks.any():
        logger.info(
            f"Leaving out {leaks.sum():,} of {len(rows):,} train rows, whose photos are in another data set's val or "
            "test split. With a single --dataset, its train split is used whole."
        )
    kept = rows.take(~leaks)
    others = cache.photos_of(held_out)[0]
    if shared := np.count_nonzero(find_copies(cache.photos_of(kept)[0], others.ids.tolist(), others.fingerprints)):
        logger.warning(
            f"{shared:,} train photos are also in a val or test split, or have a near-duplicate there, so its scores "
            "will be too high. Unless that is a data set's design, split by photo."
        )
    return kept
