"""The rows that can be scored against."""

import logging
from collections.abc import Sequence

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.files import PathLike
from arca.cache.reader import select
from arca.cache.tables import TRAIN, VAL, Expressions
from arca.train.recipes import Recipe

logger = logging.getLogger(__name__)

CORRECTED = "Boxes with a score are predictions; once they are corrected, give their file to extract-features as --val."


def scorable_rows(
    all_rows: Expressions, source: PathLike, splits: Sequence[str], datasets: Sequence[str]
) -> Expressions:
    rows = select(all_rows, source, splits, datasets)
    if not splits:
        rows = rows.take(rows.splits != TRAIN)
    elif datasets and set(rows.splits.tolist()) != set(select(all_rows, source, splits).splits.tolist()):
        raise ArcaError(f"In {source}, {' and '.join(datasets)} lack one of the splits {', '.join(splits)}.")
    remedy = "`arca label` needs none." if np.isnan(all_rows.box_scores).all() else CORRECTED
    for split in dict.fromkeys(rows.splits.tolist()):
        has_box = rows.has_true_box[rows.splits == split]
        if splits and not has_box.any():
            raise ArcaError(f"The split '{split}' of {source} has no annotated boxes. {remedy}")
        if not has_box.all():
            logger.warning(
                f"{(~has_box).sum():,} of {len(has_box):,} rows in '{split}' have no annotated box to score."
            )
    if not rows.has_true_box.any():
        raise ArcaError(
            f"{source} has no split besides '{TRAIN}' with annotated boxes. To score, add rows with a bbox and "
            f'"split": "{VAL}", then run extract-features again. {remedy}'
        )
    return rows.take(rows.has_true_box)


def unreadable_in_val(cache: Cache, recipe: Recipe) -> int:
    """The rows that count as misses, beside `val_rows`."""
    rows = select(cache.as_annotated, cache.path, datasets=recipe.datasets)
    return int(((rows.splits == VAL) & (rows.photos < 0) & rows.has_true_box).sum())
