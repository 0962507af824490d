"""Which of a cache's rows a fit trains on."""

import logging

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.tables import TRAIN, Expressions
from arca.train.recipes import Recipe

logger = logging.getLogger(__name__)


def training_rows(cache: Cache, recipe: Recipe) -> Expressions:
    for dataset in recipe.datasets:
        if not cache.select([TRAIN], [dataset]):
            raise ArcaError(f"The data set '{dataset}' has no rows in the split '{TRAIN}' of {cache.path}.")
    rows = cache.select([TRAIN], recipe.datasets)
    rows = _without_leaks(cache, rows.take(rows.has_phrase), cache.select(datasets=recipe.datasets))
    if (photos := len(cache.photos_of(rows)[0])) < 2:
        raise ArcaError(
            f"The split '{TRAIN}' of {cache.path} has phrases for {photos} photos. "
            "Training contrasts photos, so it needs at least 2: add rows, and run extract-features again."
        )
    return rows


def _without_leaks(cache: Cache, rows: Expressions, all_splits: Expressions) -> Expressions:
    """The RefCOCO sets share photos across their splits. One set alone keeps its official train split whole."""
    datasets = set(rows.datasets.tolist())
    if len(datasets) < 2:
        return rows
    held_out = all_splits.take(~np.strings.startswith(all_splits.splits, TRAIN))
    photo_ids, leaks = cache.photos.ids[rows.photos].tolist(), np.zeros(len(rows), bool)
    for dataset in datasets:
        of_others = set(cache.photos.ids[held_out.photos[held_out.datasets != dataset]].tolist())
        leaks |= (rows.datasets == dataset) & np.array([photo_id in of_others for photo_id in photo_ids])
    if leaks.any():
        logger.info(
            f"Leaving out {leaks.sum():,} of {len(rows):,} train rows, whose photos are in another data set's val or "
            "test split. With a single --dataset, its train split is used whole."
        )
    return rows.take(~leaks)
