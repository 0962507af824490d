"""Scoring a file of any model's predictions, by the same rules as a run."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.boxes import xywh_to_xyxy
from arca.cache.files import PathLike
from arca.cache.manifest import Manifest
from arca.cache.tables import TRAIN, Expressions
from arca.evaluate.metrics import Outcomes, overlaps
from arca.evaluate.truth import scorable_rows
from arca.extract.annotations import Row, read_annotations
from arca.extract.annotations.rows import NO_DATASET
from arca.extract.expressions import expressions_of
from arca.extract.photo_files import photo_key
from arca.extract.text.tokens import split_words

logger = logging.getLogger(__name__)

NO_BOX = (np.nan,) * 4


def score_predictions(
    path: Path, truth: PathLike | None, splits: Sequence[str], datasets: Sequence[str]
) -> dict[str, Any]:
    """A phrase without a prediction is a miss. A split without any is passed over, unless it is named."""
    if truth is None:
        raise ArcaError(f"To score the predictions in {path}, name the truth too: a cache or an annotation file.")
    all_rows, photo_names = _read_truth(Path(truth))
    rows = scorable_rows(all_rows, Path(truth), splits, datasets)
    boxes_xyxy = _match(read_annotations([path]), rows, photo_names)
    found = ~np.isnan(boxes_xyxy[:, 0])
    if not found.any():
        raise ArcaError(f"No row of {path} has a bbox, and the image and text of a row to score in {truth}.")
    scored = np.isin(rows.splits.tolist(), rows.splits[found].tolist()) | bool(splits)
    if missing := (scored & ~found).sum():
        logger.warning(f"{missing:,} of {scored.sum():,} phrases have no prediction in {path}, and count as misses.")
    outcomes = Outcomes(overlaps(boxes_xyxy, rows.boxes_xyxy), rows.photos, None).take(scored)
    return {"splits": outcomes.by_split(rows.splits[scored], rows.datasets[scored])}


def _read_truth(path: Path) -> tuple[Expressions, list[str]]:
    if Manifest.is_in(path):
        cache = Cache(path)
        return cache.expressions, cache.photos.names.tolist()
    rows = read_annotations([path])
    names, unused = list(dict.fromkeys(row.image for row in rows)), np.zeros((len(rows), 0))
    return expressions_of(rows, names, unused, unused), names


def _match(predictions: Sequence[Row], rows: Expressions, photo_names: Sequence[str]) -> np.ndarray:
    """[B, 4], by photo and words. A prediction's data set and split count if it gives them. Equals pair up in order."""
    waiting: dict[tuple[Any, ...], deque[Row]] = defaultdict(deque)
    for row in predictions:
        key = photo_key(row.image), row.dataset.casefold(), row.split, *split_words(row.text or "")
        waiting[key].append(row)
    keys, boxes = [photo_key(name) for name in photo_names], []
    for photo, text, dataset, split in zip(rows.photos, rows.texts, rows.datasets, rows.splits, strict=True):
        labels, words = product([dataset.casefold(), NO_DATASET], [split, TRAIN]), split_words(text)
        queue = next(filter(None, (waiting.get((keys[photo], *label, *words)) for label in labels)), None)
        boxes.append((queue and queue.popleft().bbox) or NO_BOX)
    return xywh_to_xyxy(np.array(boxes))
