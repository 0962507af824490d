"""The `score-splits` command, which scores a run or a file of predictions against annotated boxes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.errors import listing
from arca.cache.files import PathLike, local_path
from arca.cache.manifest import Manifest
from arca.cache.ragged import Ragged
from arca.cache.tables import Expressions
from arca.evaluate.evaluator import Evaluator, require_use_for, scorable_rows
from arca.evaluate.prediction.outlining import open_segmenter
from arca.evaluate.scoring.caveats import exposure, unchanged_share
from arca.evaluate.scoring.masks import compare_masks, true_outlines
from arca.evaluate.scoring.metrics import Comparison, percent
from arca.extract.annotations import read_annotations
from arca.extract.annotations.corrections import are_unchanged
from arca.extract.annotations.matching import Answers, full_name, match_answers
from arca.extract.annotations.recognition import read_file
from arca.extract.annotations.true_boxes import MAX_OVERHANG, require_pixels
from arca.extract.photos.decoding import require_present
from arca.extract.runtime.devices import pick_device
from arca.extract.text.expressions import expressions_of
from arca.train.runs import Run

logger = logging.getLogger(__name__)

FOR_OTHER_PHOTOS = "For other photos, run extract-features on them with their phrases, and name that cache too."
TOLERATED_OUTSIDE = 2  # boxes that may run far off their photo by a model's own fault


def score_splits(
    run: PathLike,
    cache: PathLike | None = None,
    *,
    splits: Sequence[str] = (),
    datasets: Sequence[str] = (),
    masks: bool = False,
    images: PathLike | None = None,
    extension: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Score a run in percent, by split and data set. By default it scores every split but train that has boxes.

    `run` may be a file of any model's predictions instead. `cache` then has the truth, and may be an annotation file.
    With `masks`, the run's boxes are outlined in the photos in `images`, and scored against annotated outlines too.
    Otherwise `images` is for a fine-tuned run, if the photos are not where they were during its fit.
    """
    if Path(run).is_file():
        on_gpu = device != "cpu" and device
        for flag, value in {"--masks": masks, "--images": images, "--extension": extension, "--device": on_gpu}.items():
            if value:
                raise ArcaError(f"{run} is a file of predictions, which is scored without a model. Leave out {flag}.")
        return score_predictions(Path(run), cache, splits, datasets)
    torch_device = pick_device(device)
    loaded_run, folder = Run(run), local_path(images) if images else None
    require_use_for(folder, loaded_run, masks, FOR_OTHER_PHOTOS)
    model, loaded_cache = loaded_run.load_model(torch_device, extension), loaded_run.open_cache(cache)
    rows = scorable_rows(loaded_cache.all_expressions, loaded_cache.path, splits, datasets)
    loaded_run.warn_of_cuts(loaded_cache, rows)
    outlines = true_outlines(loaded_cache, rows) if masks else {}
    if folder:
        require_present(loaded_cache.photos_of(rows.take(rows.is_readable))[0], folder)
    evaluator = Evaluator(loaded_run.record, loaded_cache, rows, torch_device, images)
    comparison = evaluator.compare(evaluator.predict(model))
    if outlines and folder:
        sam = open_segmenter(loaded_run, torch_device)
        comparison = compare_masks(comparison, outlines, loaded_cache, rows, sam, folder)
    scores = comparison.by_split(rows.splits, rows.datasets)
    for split, summary in scores.items():
        readable = rows.is_readable & (rows.splits == split)
        summary |= exposure(loaded_cache, rows.take(readable), loaded_run)
        summary["on_unreadable_photos"] = summary["expressions"] - int(readable.sum())
        predicted_xyxy = comparison.boxes_xyxy[readable]
        summary["unchanged"] = unchanged_share(loaded_cache, rows.take(readable), predicted_xyxy, loaded_run)
    record = loaded_run.record
    boxes = {"boxes_trained_on": record.boxes_trained_on, "example_boxes": record.features.detector.example_boxes}
    return {"splits": scores, **boxes}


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
    answers = match_answers(predictions, rows, photo_names, sizes)
    if not answers.is_given.any():
        raise ArcaError(f"No row of {path} has a bbox, and the image and text of a row to score in {truth}.")
    comparison = Comparison.of(answers, rows, rows.photos, reachable=np.full(len(rows), np.nan))
    _require_pixels(comparison, sizes, path, truth)
    scored = np.isin(rows.splits.tolist(), rows.splits[answers.is_given].tolist()) | bool(splits)
    if missing := (scored & ~answers.is_given).sum():
        hint = ' To say that nothing fits, give "bboxes": [].' if rows.has_no_target[~answers.is_given].any() else ""
        logger.warning(
            f"{missing:,} of {scored.sum():,} phrases have no prediction in {path}, and count as misses.{hint}"
        )
    scores = comparison.take(scored).by_split(rows.splits[scored], rows.datasets[scored])
    for split in scores:
        scores[split]["unchanged"] = _unchanged_share(comparison.take(rows.splits == split))
    return {"splits": scores}


def _offered(answers: Answers) -> Ragged:
    """List each phrase's predicted boxes, which are its matches, and its best guess if that is not among them."""
    matches, best_xyxy = answers.matches_xyxy, answers.boxes_xyxy
    is_extra = ~np.isnan(best_xyxy[:, 0])
    is_extra[matches.owners[(matches.values == best_xyxy[matches.owners]).all(1)]] = False
    boxes_xyxy = np.insert(matches.values, matches.starts[is_extra], best_xyxy[is_extra], 0)
    return Ragged(matches.counts + is_extra, boxes_xyxy)


def _require_pixels(comparison: Comparison, sizes: Sequence[Any], path: Path, truth: PathLike) -> None:
    """Refuse predicted or true boxes that are not in the pixels of their photos."""
    offered, targets = _offered(comparison), comparison.targets_xyxy
    # Where a photo's size is not known, it is at least as large as its boxes reach.
    reach = np.zeros((len(comparison), 2))
    for boxes in (offered, targets):
        np.maximum.at(reach, boxes.owners, boxes.values[:, 2:])
    photo_sizes = np.array([sizes[photo] or least for photo, least in zip(comparison.photos, reach, strict=True)])
    require_pixels(offered.values, photo_sizes[offered.owners], path)
    require_pixels(targets.values, photo_sizes[targets.owners], truth)
    is_outside = (offered.values[:, 2:] > (1 + MAX_OVERHANG) * photo_sizes[offered.owners]).any(1)
    if is_outside.sum() > max(TOLERATED_OUTSIDE, len(is_outside) / 4):
        raise ArcaError(
            f"{is_outside.sum():,} of {len(is_outside):,} boxes in {path} do not fit their photo. "
            "Give x, y, width, height in its pixels."
        )


def _unchanged_share(comparison: Comparison) -> float:
    """Return the percentage of the true boxes that are one of their phrase's predicted boxes."""
    targets = comparison.targets_xyxy
    if not targets.values.size:
        return 0.0
    offered = _offered(comparison)[targets.owners]  # for each target
    gaps = np.abs(offered.values - targets.values[offered.owners]).max(1)
    nearest_first = offered.values[np.lexsort((gaps, offered.owners))]
    nearest_xyxy, has_any = np.full_like(targets.values, np.nan), offered.counts > 0
    nearest_xyxy[has_any] = nearest_first[offered.starts[has_any]]
    return percent(are_unchanged(targets.values, nearest_xyxy[:, None]))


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
