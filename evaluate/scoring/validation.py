"""Accuracy on val while heads are being trained, in a fit or in a sweep."""

import numpy as np
import torch

from arca.cache import Cache
from arca.cache.boxes import hits
from arca.cache.reader import select
from arca.cache.tables import VAL, Expressions
from arca.evaluate.prediction.on_cache import examples_for
from arca.evaluate.scoring.metrics import percent
from arca.evaluate.scoring.truth import warn_of_unchanged
from arca.train.data.rows import val_rows
from arca.train.model.interface import Head, ground
from arca.train.runs import Run, RunRecord


class ValSet:
    """Rows that are read once and scored often. Val rows on photos that could not be decoded count as misses."""

    def __init__(self, cache: Cache, record: RunRecord, rows: Expressions, device: torch.device) -> None:
        self.rows, self.examples = rows, examples_for(record, cache, rows, device)
        annotated = select(cache.as_annotated, cache.path, datasets=record.recipe.datasets)
        self.misses = int(((annotated.splits == VAL) & (annotated.photos < 0) & annotated.has_true_box).sum())

    def accuracy(self, head: Head, *, exact: bool = True) -> float:
        is_right = hits(ground(head, self.examples, exact=exact).boxes_xyxy, self.rows.boxes_xyxy)
        return percent(np.pad(is_right[self.rows.has_true_box], (0, self.misses)))


class ValScores:
    """An `on_epoch` callback for `fit`. It scores the fitted data sets' val rows, and affects no weight."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._val: ValSet | None = None

    def __call__(self, run: Run, model: Head, epoch: int) -> dict[str, float]:
        if run is not self._run:
            cache, device = run.open_cache(), next(model.parameters()).device
            rows = val_rows(cache, run.record.recipe)
            rows = rows.take(rows.has_true_box)
            warn_of_unchanged(cache, rows)
            self._run, self._val = run, ValSet(cache, run.record, rows, device) if rows else None
        is_last = epoch == model.recipe.epochs  # whose score agrees with that of score-splits
        return {"val_accuracy": self._val.accuracy(model, exact=is_last)} if self._val else {}
