"""The `score-splits` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError
from arca.cache.boxes import overlaps
from arca.cache.files import PathLike
from arca.evaluate.prediction.on_cache import examples_for, require_use_for_images
from arca.evaluate.scoring.exposure import exposure
from arca.evaluate.scoring.metrics import Outcomes, covered
from arca.evaluate.scoring.prediction_files import score_predictions
from arca.evaluate.scoring.truth import scorable_rows, unchanged_share
from arca.extract.runtime.devices import pick_device
from arca.train.model.interface import ground
from arca.train.runs import Run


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
    """Scores in percent, by split and data set. By default, of every split but train that has boxes.

    `run` may be a file of any model's predictions instead. `cache` then has the truth, and may be an annotation file.
    `images` is for a fine-tuned run, if the photos are not where they were during its fit.
    """
    if Path(run).is_file():
        for flag, value in {
            "--images": images,
            "--extension": extension,
            "--device": device != "cpu" and device,
        }.items():
            if value:
                raise ArcaError(f"{run} is a file of predictions, which is scored without a model. Leave out {flag}.")
        return score_predictions(Path(run), cache, splits, datasets)
    where, fitted = pick_device(device), Run(run)
    require_use_for_images(fitted, images)
    model, source = fitted.load_model(where, extension), fitted.open_cache(cache)
    rows = scorable_rows(source.as_annotated, source.path, splits, datasets)
    fitted.warn_of_cuts(source, rows)
    readable = rows.photos >= 0  # the others are misses
    predicted_xyxy, reachable, photos = np.full((len(rows), 4), np.nan), np.zeros(len(rows), bool), rows.photos.copy()
    if readable.any():
        examples = examples_for(fitted.record, source, rows.take(readable), where, images)
        found = ground(model, examples)
        predicted_xyxy[readable], photos[readable] = found.boxes_xyxy, examples.photos
        reachable[readable] = covered(found.candidates_xyxy, rows.boxes_xyxy[readable])
    has_anchors = fitted.record.method.HAS_ANCHORS
    outcomes = Outcomes(overlaps(predicted_xyxy, rows.boxes_xyxy), photos, reachable if has_anchors else None)
    scores = outcomes.by_split(rows.splits, rows.datasets)
    for split in scores:
        scored = readable & (rows.splits == split)
        scores[split] |= exposure(source, rows.take(scored), fitted)
        scores[split]["on_unreadable_photos"] = int((~readable & (rows.splits == split)).sum())
        scores[split]["unchanged"] = unchanged_share(source, rows.take(scored), predicted_xyxy[scored], has_anchors)
    return {"splits": scores, "boxes_trained_on": fitted.record.boxes_trained_on}
