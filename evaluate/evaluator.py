"""Applying a head to a cache's rows. `label`, `score-splits`, reports, sweeps and a fit's val scores all do it here."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from arca.cache import ArcaError, Cache
from arca.cache.boxes import covered
from arca.cache.files import PathLike
from arca.cache.ragged import Ragged
from arca.cache.reader import select
from arca.cache.tables import TRAIN, VAL, Expressions
from arca.evaluate.scoring.caveats import warn_of_unchanged
from arca.evaluate.scoring.metrics import Comparison
from arca.extract.annotations.matching import Answers
from arca.train.data.examples import EncodedRows, Examples
from arca.train.data.rows import val_rows
from arca.train.model.interface import Head, Predictions, ground
from arca.train.model.methods import photo_folder
from arca.train.runs import Run, RunRecord

logger = logging.getLogger(__name__)

CORRECTED = "Boxes with a score are predictions; once they are corrected, give their file to extract-features as --val."


@dataclass
class Evaluator:
    """A cache's rows, read once as a run's input, on which heads can then predict and be scored.

    A row whose photo is unreadable gets no prediction, and counts as a miss.
    """

    record: RunRecord
    cache: Cache
    rows: Expressions
    device: torch.device
    images: PathLike | None = None  # A run that fine-tunes reads its photos here, or else where it was fitted on them.

    @cached_property
    def examples(self) -> Examples:
        """The rows on readable photos, as the head's input."""
        features = self.record.features
        rows = self.rows.take(self.rows.is_readable).cut_to(features.text.max_tokens)
        folder = photo_folder(self.record.recipe, self.images or self.record.images)
        encoded = EncodedRows.from_cache(self.cache, rows, features.experts, folder)
        return self.record.method.examples(encoded, self.record.vocabulary, self.device)

    def predict(self, head: Head, *, exact: bool = True) -> Predictions:
        """Predict for the rows on readable photos. If there are none, the table is empty."""
        if not self.rows.is_readable.any():
            return Predictions.of_best_guesses(np.zeros((0, 1, 4)), np.zeros((0, 1)))
        return ground(head, self.examples, exact=exact)

    def compare(self, predictions: Predictions) -> Comparison:
        """Set what `predict` gave beside the truth of all rows."""
        readable = self.rows.is_readable
        reachable = np.full(len(self.rows), 0.0 if self.record.method.HAS_ANCHORS else np.nan)
        photos = self.rows.photos.copy()
        if predictions:
            photos[readable] = self.examples.photos  # Copies of one photo count as one.
            reachable[readable] += covered(predictions.candidates_xyxy, self.rows.boxes_xyxy[readable])
        return Comparison.of(_answers(predictions, readable), self.rows, photos, reachable)

    def accuracy(self, head: Head, *, exact: bool = True) -> float:
        """Return the percentage of the rows with a true box that the head gets right."""
        return self.compare(self.predict(head, exact=exact)).take(self.rows.has_true_box).accuracy


def _answers(predictions: Predictions, is_given: np.ndarray) -> Answers:
    """Spread the predictions over the rows that have one."""

    def spread(values: np.ndarray, blank: float = np.nan) -> np.ndarray:
        column = np.full((len(is_given), *values.shape[1:]), blank)
        column[is_given] = values
        return column

    matches_xyxy = Ragged(spread(predictions.is_match.sum(1), 0), predictions.candidates_xyxy[predictions.is_match])
    best_guesses = spread(predictions.boxes_xyxy), spread(predictions.probabilities[:, 0])
    return Answers(is_given, *best_guesses, matches_xyxy, spread(predictions.presence))


def require_use_for(images: PathLike | None, run: Run, masks: bool, remedy: str) -> None:
    """Refuse a folder of photos that nothing would read, which `remedy` is for, and masks without one."""
    if images and not (masks or run.record.method.fine_tunes):
        raise ArcaError(f"{run.path} reads a cache alone, so --images would be ignored. {remedy}")
    if masks and not images:
        raise ArcaError("--masks needs the photos themselves. Name the folder that was extracted with --images.")


def val_evaluator(record: RunRecord, cache: Cache, rows: Expressions, device: torch.device) -> Evaluator:
    """Make an evaluator of these rows and of the val rows on unreadable photos, which `score-splits` counts too."""
    others = select(cache.all_expressions, cache.path, datasets=record.recipe.datasets)
    unreadable = others.take((others.splits == VAL) & ~others.is_readable)
    return Evaluator(record, cache, Expressions.join([rows, unreadable]), device)


class ValScores:
    """An `on_epoch` callback for `fit` that gives the accuracy on the fitted data sets' val rows."""

    _run: Run | None = None
    _val: Evaluator | None = None  # of that run's val rows, if any have a single box

    def __call__(self, run: Run, model: Head, epoch: int) -> dict[str, float]:
        if run is not self._run:
            cache = run.open_cache()
            rows = val_rows(cache, run.record.recipe)
            rows = rows.take(rows.has_true_box)
            warn_of_unchanged(cache, rows)
            self._val = val_evaluator(run.record, cache, rows, next(model.parameters()).device) if rows else None
            self._run = run
        is_last = epoch == model.recipe.epochs  # The last score is exact, so that it agrees with that of score-splits.
        return {"val_accuracy": self._val.accuracy(model, exact=is_last)} if self._val else {}


def scorable_rows(all_rows: Expressions, path: PathLike, splits: Sequence[str], datasets: Sequence[str]) -> Expressions:
    """Select the rows whose targets are annotated in these splits, or by default in every split but train.

    It warns of the other rows, and refuses if nothing is left to score. Messages name the rows' file as `path`.
    """
    rows = select(all_rows, path, splits, datasets)
    if not splits:
        rows = rows.take(rows.splits != TRAIN)
    elif datasets and set(rows.splits.tolist()) != set(select(all_rows, path, splits).splits.tolist()):
        raise ArcaError(f"In {path}, {' and '.join(datasets)} lack one of the splits {', '.join(splits)}.")
    remedy = "`arca label` needs none." if np.isnan(all_rows.box_scores).all() else CORRECTED
    for split in dict.fromkeys(rows.splits.tolist()):
        is_annotated = rows.is_annotated[rows.splits == split]
        if splits and not is_annotated.any():
            raise ArcaError(f"The split '{split}' of {path} has no annotated boxes. {remedy}")
        if unboxed := (~is_annotated).sum():
            logger.warning(f"{unboxed:,} of {len(is_annotated):,} rows in '{split}' have no annotated box to score.")
    if not rows.is_annotated.any():
        raise ArcaError(
            f"{path} has no split besides '{TRAIN}' with annotated boxes. To score, add rows with a bbox and "
            f'"split": "{VAL}", then run extract-features again. {remedy}'
        )
    return rows.take(rows.is_annotated)
