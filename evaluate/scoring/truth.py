"""The rows that can be scored against."""

import logging
from collections.abc import Sequence

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.files import PathLike
from arca.cache.reader import select
from arca.cache.tables import TRAIN, VAL, Expressions
from arca.evaluate.scoring.metrics import describe_unchanged, percent
from arca.extract.annotations.corrections import are_unchanged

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


def are_anchors(cache: Cache, rows: Expressions) -> np.ndarray:
    """Whether each row's true box is one of its photo's anchors, as it is if a prediction was left unchanged."""
    photos, photo_of_row = cache.photos_of(rows)
    return are_unchanged(rows.boxes_xyxy, cache.stored_anchors(photos.ids).boxes_xyxy[photo_of_row]) & rows.has_true_box


def unchanged_share(cache: Cache, rows: Expressions, predicted_xyxy: np.ndarray, has_anchors: bool) -> float:
    """The percentage of these true boxes that are a run's predictions, or anchors.

    Extraction refuses a --val of anchors alone. It cannot know the boxes of a model without anchors, so that is here.
    """
    if not rows:
        return 0.0
    is_own = are_unchanged(rows.boxes_xyxy, predicted_xyxy[:, None])
    if is_own.all() and not has_anchors and rows.splits[0] != TRAIN:
        raise ArcaError(
            f"All {len(rows):,} boxes in the split '{rows.splits[0]}' of {cache.path} are this run's own predictions, "
            "so it would be scored against itself. Correct them first."
        )
    return percent(is_own | are_anchors(cache, rows))


def warn_of_unchanged(cache: Cache, val: Expressions) -> float:
    """Returns their share of the val rows that have a box, in percent."""
    rows = val.take(val.has_true_box)
    if share := percent(are_anchors(cache, rows)) if rows else 0:
        logger.warning(describe_unchanged(VAL, share))
    return share
