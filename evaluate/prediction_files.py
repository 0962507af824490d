"""Scoring a file of any model's predictions, by the same rules as a run."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.boxes import overlaps, xywh_to_xyxy
from arca.cache.errors import listing
from arca.cache.files import PathLike
from arca.cache.manifest import Manifest
from arca.cache.tables import Expressions
from arca.evaluate.metrics import Outcomes
from arca.evaluate.truth import scorable_rows
from arca.extract.annotations import Row, read_annotations
from arca.extract.annotations.recognition import read_file
from arca.extract.expressions import expressions_of
from arca.extract.photo_files import photo_key
from arca.extract.text.tokens import split_words

logger = logging.getLogger(__name__)


def score_predictions(
    path: Path, truth: PathLike | None, splits: Sequence[str], datasets: Sequence[str]
) -> dict[str, Any]:
    """A phrase without a prediction is a miss. A split without any is passed over, unless it is named."""
    if truth is None:
        raise ArcaError(f"To score the predictions in {path}, name the truth too: a cache or an annotation file.")
    all_rows, photo_names, sizes = _read_truth(Path(truth))
    rows = scorable_rows(all_rows, Path(truth), splits, datasets)
    predictions, problems = read_file(path)
    if problems:
        logger.warning(f"{len(problems):,} predictions cannot be used.{listing(problems)}")
    boxes_xyxy = _match(predictions, rows, photo_names, sizes)
    found = ~np.isnan(boxes_xyxy[:, 0])
    if not found.any():
        raise ArcaError(f"No row of {path} has a bbox, and the image and text of a row to score in {truth}.")
    scored = np.isin(rows.splits.tolist(), rows.splits[found].tolist()) | bool(splits)
    if missing := (scored & ~found).sum():
        logger.warning(f"{missing:,} of {scored.sum():,} phrases have no prediction in {path}, and count as misses.")
    outcomes = Outcomes(overlaps(boxes_xyxy, rows.boxes_xyxy), rows.photos, None).take(scored)
    return {"splits": outcomes.by_split(rows.splits[scored], rows.datasets[scored])}


def _read_truth(path: Path) -> tuple[Expressions, list[str], list[Any]]:
    """The rows, and their photos' names and, where known, sizes."""
    if Manifest.is_in(path):
        cache = Cache(path)
        return cache.expressions, cache.photos.names.tolist(), cache.photos.sizes.tolist()
    rows = read_annotations([path])
    sizes, no_tokens = {row.image: row.photo_size for row in rows}, np.zeros((len(rows), 0))
    return expressions_of(rows, list(sizes), no_tokens, no_tokens), list(sizes), list(sizes.values())


def _match(
    predictions: Sequence[Row], rows: Expressions, photo_names: Sequence[str], sizes: Sequence[Any]
) -> np.ndarray:
    """[B, 4], by photo and words. Among equals, the data set decides, then the split, then the order."""
    waiting = defaultdict(list)
    for row in predictions:
        waiting[photo_key(row.image), *split_words(row.text or "")].append(row)
    keys, boxes = [photo_key(name) for name in photo_names], np.full((len(rows), 4), np.nan)
    for number, (photo, text, dataset, split) in enumerate(
        zip(rows.photos, rows.texts, rows.datasets, rows.splits, strict=True)
    ):
        if equals := waiting[keys[photo], *split_words(text)]:
            equals.remove(row := max(equals, key=lambda each: (each.dataset == dataset, each.split == split)))
            if row.bbox:
                scale = np.divide(sizes[photo], row.photo_size) if sizes[photo] and row.photo_size else (1, 1)
                boxes[number] = row.bbox * np.tile(scale, 2)
    return xywh_to_xyxy(boxes)
