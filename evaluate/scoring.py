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
from arca.evaluate.truth import scorable_rows, val_rows
from arca.extract.devices import pick_device
from arca.train.data import Examples
from arca.train.model import Arca
from arca.train.runs import Run


def score_splits(
    run: PathLike,
    cache: PathLike | None = None,
    *,
    splits: Sequence[str] = (),
    datasets: Sequence[str] = (),
    extension: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Scores in percent, by split and data set. By default, of every split but train that has boxes.

    `run` may be a file of any model's predictions instead. `cache` then has the truth, and may be an annotation file.
    """
    if Path(run).is_file():
        return score_predictions(Path(run), cache, splits, datasets)
    where, fitted = pick_device(device), Run(run)
    model, source = fitted.load_model(where, extension), fitted.open_cache(cache)
    rows = scorable_rows(source.expressions, source.path, splits, datasets)
    examples = examples_for(fitted, source, rows, where)
    ious = overlaps(ground(model, examples).boxes_xyxy, rows.boxes_xyxy)
    reachable = covered(examples.detections.boxes_xyxy[examples.photos], rows.boxes_xyxy)
    scores = Outcomes(ious, examples.photos, reachable).by_split(rows.splits, rows.datasets)
    for split in scores:
        scores[split] |= exposure(source, rows.take(rows.splits == split), fitted)
    return {"splits": scores, "boxes_trained_on": fitted.record.boxes_trained_on}


class ValScores:
    """An `on_epoch` callback for `fit`. It scores the fitted data sets' val rows, and affects no weight."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._val: tuple[Examples, np.ndarray] | None = None

    def __call__(self, run: Run, model: Arca, epoch: int) -> dict[str, float]:
        if run is not self._run:
            cache, device = run.open_cache(), next(model.parameters()).device
            rows = val_rows(cache, run.record.recipe)
            rows = rows.take(rows.has_true_box)
            self._run, self._val = run, (examples_for(run, cache, rows, device), rows.boxes_xyxy) if rows else None
        if self._val is None:
            return {}
        examples, true_xyxy = self._val
        predictions = ground(model, examples, exact=epoch == model.recipe.epochs)  # the last agrees with score-splits
        return {"val_accuracy": percent(hits(predictions.boxes_xyxy, true_xyxy))}
