"""Scoring a file of any model's predictions, by the same rules as a run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.boxes import overlaps
from arca.cache.errors import listing
from arca.cache.files import PathLike
from arca.cache.manifest import Manifest
from arca.cache.tables import Expressions
from arca.evaluate.scoring.metrics import Outcomes, percent
from arca.evaluate.scoring.truth import scorable_rows
from arca.extract.annotations import read_annotations
from arca.extract.annotations.corrections import are_unchanged
from arca.extract.annotations.matching import full_name, match_boxes
from arca.extract.annotations.recognition import read_file
from arca.extract.annotations.true_boxes import MAX_OVERHANG, require_pixels
from arca.extract.text.expressions import expressions_of

logger = logging.getLogger(__name__)

FEW = 2  # boxes that may run far off their photo by a model's own fault


def score_predictions(
    path: Path, truth: PathLike | None, splits: Sequence[str], datasets: Sequence[str]
) -> dict[str, Any]:
    """A phrase without a prediction is a miss. A split without any is passed over, unless it is named."""
    if truth is None:
        raise ArcaError(f"To score the predictions in {path}, name the truth too: a cache or an annotation file.")
    all_rows, photo_names, sizes = _read_truth(truth)
    rows = scorable_rows(all_rows, truth, splits, datasets)
    predictions, problems = read_file(path)
    if problems:
        logger.warning(f"{len(problems):,} predictions cannot be used.{listing(problems)}")
    boxes_xyxy, _ = match_boxes(predictions, rows, photo_names, sizes)
    found = ~np.isnan(boxes_xyxy[:, 0])
    if not found.any():
        raise ArcaError(f"No row of {path} has a bbox, and the image and text of a row to score in {truth}.")
    # Where a photo's size is not known, it is at least as large as its boxes reach.
    reach = np.fmax(boxes_xyxy[:, 2:], rows.boxes_xyxy[:, 2:])
    photo_sizes = np.array(
        [sizes[photo] or least for photo, least in zip(rows.photos.tolist(), reach.tolist(), strict=True)]
    )
    require_pixels(boxes_xyxy, photo_sizes, path)
    require_pixels(rows.boxes_xyxy, photo_sizes, truth)
    if (outside := (boxes_xyxy[:, 2:] > (1 + MAX_OVERHANG) * photo_sizes).any(1).sum()) > max(FEW, found.sum() / 4):
        raise ArcaError(
            f"{outside:,} of {found.sum():,} boxes in {path} do not fit their photo. "
            "Give x, y, width, height in its pixels."
        )
    scored = np.isin(rows.splits.tolist(), rows.splits[found].tolist()) | bool(splits)
    if missing := (scored & ~found).sum():
        logger.warning(f"{missing:,} of {scored.sum():,} phrases have no prediction in {path}, and count as misses.")
    outcomes = Outcomes(overlaps(boxes_xyxy, rows.boxes_xyxy), rows.photos, None).take(scored)
    scores = outcomes.by_split(rows.splits[scored], rows.datasets[scored])
    for split in scores:
        own = rows.splits == split
        scores[split]["unchanged"] = percent(are_unchanged(rows.boxes_xyxy[own], boxes_xyxy[own, None]))
    return {"splits": scores}


def _read_truth(path: PathLike) -> tuple[Expressions, list[str], list[Any]]:
    """The rows, and their photos' names and, where known, sizes."""
    if Manifest.is_in(path):
        cache = Cache(path)
        names, sizes = cache.photos.names.tolist(), cache.photos.sizes.tolist()
        return (
            cache.as_annotated,
            [*names, *cache.unreadable_photos],
            [*sizes, *(None for _ in cache.unreadable_photos)],
        )
    rows = read_annotations([path])
    for row in rows:
        row.image = full_name(row)
    by_name, no_tokens = {row.image: row.photo_size for row in rows}, np.zeros((len(rows), 0))
    return expressions_of(rows, list(by_name), no_tokens, no_tokens), list(by_name), list(by_name.values())
