"""The `score-splits` command, which scores a run or a file of predictions against annotated boxes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.errors import listing
from arca.cache.files import PathLike
from arca.cache.manifest import Manifest
from arca.cache.tables import Expressions
from arca.evaluate.evaluator import Evaluator, open_run, scorable_rows
from arca.evaluate.scoring.caveats import exposure, unchanged_share
from arca.evaluate.scoring.metrics import Comparison, percent
from arca.extract.annotations import read_annotations
from arca.extract.annotations.corrections import are_unchanged
from arca.extract.annotations.matching import full_name, match_boxes
from arca.extract.annotations.recognition import read_file
from arca.extract.annotations.true_boxes import MAX_OVERHANG, require_pixels
from arca.extract.runtime.devices import pick_device
from arca.extract.text.expressions import expressions_of

logger = logging.getLogger(__name__)

TOLERATED_OUTSIDE = 2  # boxes that may run far off their photo by a model's own fault


def score_splits(
    run: PathLike,
    cache: PathLike | None = None,
    *,
    splits: Sequence[str] = (),
    datasets: Sequence[str] = (),
    images: PathLike | None = None,
    extension: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Score a run in percent, by split and data set. By default it scores every split but train that has boxes.

    `run` may be a file of any model's predictions instead. `cache` then has the truth, and may be an annotation file.
    `images` is for a fine-tuned run, if the photos are not where they were during its fit.
    """
    if Path(run).is_file():
        model_options = {"--images": images, "--extension": extension, "--device": device != "cpu" and device}
        for flag, value in model_options.items():
            if value:
                raise ArcaError(f"{run} is a file of predictions, which is scored without a model. Leave out {flag}.")
        return score_predictions(Path(run), cache, splits, datasets)
    torch_device = pick_device(device)
    loaded_run, model, loaded_cache = open_run(run, cache, images, extension, torch_device)
    rows = scorable_rows(loaded_cache.all_expressions, loaded_cache.path, splits, datasets)
    loaded_run.warn_of_cuts(loaded_cache, rows)
    evaluator = Evaluator(loaded_run.record, loaded_cache, rows, torch_device, images)
    comparison = evaluator.compare(evaluator.predict(model))
    scores = comparison.by_split(rows.splits, rows.datasets)
    for split, summary in scores.items():
        readable = rows.is_readable & (rows.splits == split)
        summary |= exposure(loaded_cache, rows.take(readable), loaded_run)
        summary["on_unreadable_photos"] = summary["expressions"] - int(readable.sum())
        predicted_xyxy = comparison.predicted_xyxy[readable]
        summary["unchanged"] = unchanged_share(loaded_cache, rows.take(readable), predicted_xyxy, loaded_run)
    return {"splits": scores, "boxes_trained_on": loaded_run.record.boxes_trained_on}


def score_predictions(
    path: Path, truth: PathLike | None, splits: Sequence[str], datasets: Sequence[str]
) -> dict[str, Any]:
    """Score a file of predictions against the `truth`, which is a cache or an annotation file.

    A phrase without a prediction is a miss. A split without any is passed over, unless it is named.
    """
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
    photo_sizes = np.array([sizes[photo] or least for photo, least in zip(rows.photos, reach, strict=True)])
    require_pixels(boxes_xyxy, photo_sizes, path)
    require_pixels(rows.boxes_xyxy, photo_sizes, truth)
    outside = (boxes_xyxy[:, 2:] > (1 + MAX_OVERHANG) * photo_sizes).any(1).sum()
    if outside > max(TOLERATED_OUTSIDE, found.sum() / 4):
        raise ArcaError(
            f"{outside:,} of {found.sum():,} boxes in {path} do not fit their photo. "
            "Give x, y, width, height in its pixels."
        )
    scored = np.isin(rows.splits.tolist(), rows.splits[found].tolist()) | bool(splits)
    if missing := (scored & ~found).sum():
        logger.warning(f"{missing:,} of {scored.sum():,} phrases have no prediction in {path}, and count as misses.")
    comparison = Comparison(boxes_xyxy, rows.boxes_xyxy, rows.photos, reachable=np.full(len(rows), np.nan))
    scores = comparison.take(scored).by_split(rows.splits[scored], rows.datasets[scored])
    for split in scores:
        own = rows.splits == split
        scores[split]["unchanged"] = percent(are_unchanged(rows.boxes_xyxy[own], boxes_xyxy[own, None]))
    return {"splits": scores}


def _read_truth(path: PathLike) -> tuple[Expressions, list[str], list[Any]]:
    """Read the annotated rows, with the names of their photos and each photo's size where it is known."""
    if Manifest.is_in(path):
        cache = Cache(path)
        return cache.all_expressions, *cache.all_photos()
    rows = read_annotations([path])
    for row in rows:
        row.image = full_name(row)
    sizes = {row.image: row.photo_size for row in rows}
    no_tokens = np.zeros((len(rows), 0))
    return expressions_of(rows, list(sizes), no_tokens, no_tokens), list(sizes), list(sizes.values())
