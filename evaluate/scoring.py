"""The `score-splits` command, and val scores during a fit."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.boxes import hits
from arca.cache.files import PathLike
from arca.cache.tables import TRAIN, VAL, Expressions
from arca.evaluate.exposure import exposure
from arca.evaluate.grounding import examples_for, ground
from arca.evaluate.metrics import covered, percent
from arca.extract.devices import pick_device
from arca.train.data import Examples
from arca.train.model import Arca
from arca.train.runs import Run

logger = logging.getLogger(__name__)


def score_splits(
    run: PathLike,
    cache: PathLike | None = None,
    *,
    splits: Sequence[str] = (),
    datasets: Sequence[str] = (),
    extension: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Accuracy and recall@K in percent, by split and data set. By default, of every split but train that has boxes."""
    where, fitted = pick_device(device), Run(run)
    model, source = fitted.load_model(where, extension), fitted.open_cache(cache)
    rows = _scorable_rows(source, splits, datasets)
    examples = examples_for(fitted, source, rows, where)
    right = hits(ground(model, examples).boxes_xyxy, rows.boxes_xyxy)
    reachable = covered(examples.scenes.boxes_xyxy.cpu().numpy()[examples.photos], rows.boxes_xyxy)

    def summary(among: np.ndarray) -> dict[str, Any]:
        return {
            "expressions": int(among.sum()),
            "accuracy": percent(right[among]),
            "recall_at_k": percent(reachable[among]),
        }

    scores, trained_on = {}, fitted.photo_ids()
    for split in dict.fromkeys(rows.splits.tolist()):
        in_split = rows.splits == split
        names = sorted(set(rows.datasets[in_split].tolist()))
        by_dataset = {name: summary(in_split & (rows.datasets == name)) for name in names}
        seen = exposure(source, rows.take(in_split), trained_on)
        scores[split] = summary(in_split) | {"by_dataset": by_dataset} | seen
    return {"splits": scores, "boxes_trained_on": fitted.record.boxes_trained_on}


class ValScores:
    """An `on_epoch` callback for `fit`. It scores the fitted data sets' val rows, and affects no weight."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._val: tuple[Examples, np.ndarray] | None = None

    def __call__(self, run: Run, model: Arca, epoch: int) -> dict[str, float]:
        if run is not self._run:
            cache, device = run.open_cache(), next(model.parameters()).device
            rows = cache.select(datasets=run.record.recipe.datasets)
            rows = rows.take((rows.splits == VAL) & rows.has_true_box)
            self._run, self._val = run, (examples_for(run, cache, rows, device), rows.boxes_xyxy) if rows else None
        if self._val is None:
            return {}
        examples, true_xyxy = self._val
        predictions = ground(model, examples, exact=epoch == model.recipe.epochs)  # the last agrees with score-splits
        return {"val_accuracy": percent(hits(predictions.boxes_xyxy, true_xyxy))}


def _scorable_rows(cache: Cache, splits: Sequence[str], datasets: Sequence[str]) -> Expressions:
    rows = cache.select(splits, datasets)
    if not splits:
        rows = rows.take(rows.splits != TRAIN)
    elif datasets and len(set(rows.splits.tolist())) < len(set(cache.select(splits).splits.tolist())):
        raise ArcaError(f"In {cache.path}, {' and '.join(datasets)} lack one of the splits {', '.join(splits)}.")
    for split in dict.fromkeys(rows.splits.tolist()):
        has_box = rows.has_true_box[rows.splits == split]
        if splits and not has_box.any():
            raise ArcaError(f"The split '{split}' of {cache.path} has no annotated boxes. `arca label` needs none.")
        if not has_box.all():
            logger.warning(
                f"{(~has_box).sum():,} of {len(has_box):,} rows in '{split}' have no annotated box to score."
            )
    if not rows.has_true_box.any():
        raise ArcaError(
            f"{cache.path} has no split besides '{TRAIN}' with annotated boxes. Add rows with a bbox and "
            f'"split": "{VAL}", then run extract-features again. `arca label` needs no boxes.'
        )
    return rows.take(rows.has_true_box)
