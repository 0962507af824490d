"""The `score-splits` command, and val scores during a fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache.boxes import hits, overlaps
from arca.cache.files import PathLike
from arca.evaluate.exposure import exposure
from arca.evaluate.grounding import examples_for, ground
from arca.evaluate.metrics import Outcomes, covered, percent
from arca.evaluate.prediction_files import score_predictions
from arca.evaluate.truth import scorable_rows, unreadable_in_val
from arca.extract.devices import pick_device
from arca.train.data import AnchorExamples
from arca.train.heads import AnyExamples, Head
from arca.train.model import Arca
from arca.train.rows import val_rows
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
        return score_predictions(Path(run), cache, splits, datasets)
    where, fitted = pick_device(device), Run(run)
    model, source = fitted.load_model(where, extension), fitted.open_cache(cache)
    rows = scorable_rows(source.as_annotated, source.path, splits, datasets)
    readable = rows.photos >= 0  # the others are misses
    ious, reachable, photos = np.zeros(len(rows)), np.zeros(len(rows), bool), rows.photos.copy()
    if readable.any():
        examples = examples_for(fitted.record, source, rows.take(readable), where, images)
        true_xyxy, photos[readable] = rows.boxes_xyxy[readable], examples.photos
        ious[readable] = overlaps(ground(model, examples).boxes_xyxy, true_xyxy)
        if isinstance(examples, AnchorExamples):
            reachable[readable] = covered(examples.detections.boxes_xyxy[examples.photos], true_xyxy)
    scores = Outcomes(ious, photos, reachable if isinstance(model, Arca) else None).by_split(rows.splits, rows.datasets)
    for split in scores:
        scores[split] |= exposure(source, rows.take(readable & (rows.splits == split)), fitted)
        scores[split]["on_unreadable_photos"] = int((~readable & (rows.splits == split)).sum())
    return {"splits": scores, "boxes_trained_on": fitted.record.boxes_trained_on}


class ValScores:
    """An `on_epoch` callback for `fit`. It scores the fitted data sets' val rows, and affects no weight."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._val: tuple[AnyExamples, np.ndarray] | None = None

    def __call__(self, run: Run, model: Head, epoch: int) -> dict[str, float]:
        if run is not self._run:
            cache, device = run.open_cache(), next(model.parameters()).device
            rows = val_rows(cache, run.record.recipe)
            rows = rows.take(rows.has_true_box)
            self._val = (examples_for(run.record, cache, rows, device), rows.boxes_xyxy) if rows else None
            self._run, self._misses = run, unreadable_in_val(cache, run.record.recipe)
        if self._val is None:
            return {}
        examples, true_xyxy = self._val
        predictions = ground(model, examples, exact=epoch == model.recipe.epochs)  # the last agrees with score-splits
        return {"val_accuracy": percent(np.pad(hits(predictions.boxes_xyxy, true_xyxy), (0, self._misses)))}
