"""The boxes that PLAED trains on: a cache's own, or those in a file of labels."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.tables import PADDING, TRAIN, Expressions
from arca.extract.annotations import read_annotations
from arca.extract.annotations.matching import match_answers
from arca.extract.annotations.true_boxes import MAX_OVERHANG, require_pixels
from arca.train.model.plaed.batches import Labels
from arca.train.recipes import PlaedRecipe

logger = logging.getLogger(__name__)


def with_boxes(cache: Cache, rows: Expressions, file: Path | None, recipe: PlaedRecipe) -> tuple[Expressions, Labels]:
    """Select the rows to train on, with their boxes. With a file, the cache's own boxes go unseen.

    A row without exactly one box loses its phrase, and keeps its photo only if phrases are to be made on it.
    """
    if file:
        rows = _from_file(cache, rows, file)
    if ((rows.box_scores < 0) | (rows.box_scores > 1)).any():
        raise ArcaError(f"The scores in {file or cache.path} weight their boxes, so they should be from 0 to 1.")
    weights = np.nan_to_num(rows.box_scores, nan=1) ** recipe.label_power
    has_box = rows.has_phrase & ~np.isnan(rows.boxes_xyxy[:, 0]) & (weights > 0)
    if file and not has_box.any():
        raise ArcaError(f"No train row of {file} has a bbox, a score above 0, and a photo and text of {cache.path}.")
    if not has_box.any():
        raise ArcaError(
            f"PLAED learns from boxes, and the train rows of {cache.path} have none. ARCA can supply them: fit "
            "--recipe default, write its boxes with `arca label RUN --split train --out labels.jsonl`, then fit this "
            "recipe with --labels labels.jsonl."
        )
    if lacking := int((rows.has_phrase & ~has_box).sum()):
        logger.warning(f"{lacking:,} of {rows.has_phrase.sum():,} train phrases have no single box, and are left out.")
    kept = has_box | bool(recipe.made_phrases)
    rows = replace(rows, tokens=np.where(has_box[:, None], rows.tokens, PADDING)).take(kept)
    return rows, Labels(rows.boxes_xyxy, (weights / weights[has_box].mean()).astype(np.float32)[kept])


def _from_file(cache: Cache, rows: Expressions, file: Path) -> Expressions:
    photos = cache.photos
    offered = [row for row in read_annotations([file]) if row.split == TRAIN]
    offered = [row if row.bboxes is None else replace(row, bboxes=None) for row in offered]  # single boxes only
    answers = match_answers(offered, rows, photos.names.tolist(), photos.sizes.tolist())
    # `label` guesses a box even for a phrase that is known to have no target.
    is_wrong = rows.has_no_target & ~np.isnan(answers.scores)
    boxes_xyxy, scores = np.where(is_wrong[:, None], np.nan, answers.boxes_xyxy), answers.scores
    require_pixels(boxes_xyxy, photos.sizes[rows.photos], file)
    fractions = boxes_xyxy / np.tile(photos.sizes[rows.photos], 2)
    if (outside := np.flatnonzero((np.abs(fractions - 0.5) > 0.5 + MAX_OVERHANG).any(1))).size:
        raise ArcaError(
            f"{len(outside):,} boxes in {file} do not fit their photo, such as that of {rows.texts[outside[0]]!r} on "
            f"{photos.names[rows.photos[outside[0]]]}. Give x, y, width, height in the photo's pixels."
        )
    return replace(rows, boxes_xyxy=boxes_xyxy, box_scores=scores)
