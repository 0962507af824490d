"""Why each of a run's answers is right or wrong, and the report's tables of scores and of causes."""

from typing import Any

import numpy as np

from arca.cache.boxes import hits
from arca.cache.tables import PADDING, Expressions
from arca.evaluate.evaluator import Evaluator
from arca.evaluate.reports.calibration import Calibration
from arca.evaluate.scoring.metrics import pair_off, percent
from arca.train.model.interface import Head

VERDICTS = (
    "Right",
    "No anchor covered the target",
    "Right class, wrong one",
    "Wrong class",
    "Another anchor",
    "Right place, inexact box",
    "Wrong place",
    "Found what is not there",
    "Not exactly its targets",
    "No box",
)
RIGHT, UNCOVERED, WRONG_ONE, WRONG_CLASS, ANOTHER, INEXACT, ELSEWHERE, FALSE_ALARM, NOT_EXACT, UNSCORED = range(
    len(VERDICTS)
)
NEAR_IOU = 0.25
LENGTHS = {"1 to 2 words": 1, "3 to 4 words": 3, "5 to 7 words": 5, "8 words or more": 8}  # with their lower ends
SIZES = {"Under 5% of the photo": 0, "5 to 15%": 0.05, "15 to 30%": 0.15, "Over 30%": 0.3}


class EvaluatedRun:
    """A run's predictions for a report's rows, whose photos are all readable, with the verdict on each.

    A phrase with one target is judged by the best guess, as the accuracy is. Any other is judged by its matches.
    """

    def __init__(self, evaluator: Evaluator, model: Head) -> None:
        self.model = model
        self.examples = evaluator.examples
        self.predictions = evaluator.predict(model)
        self.comparison = evaluator.compare(self.predictions)
        rows, cache = evaluator.rows, evaluator.cache
        self.anchors = cache.stored_anchors(self.examples.photo_ids) if evaluator.record.method.HAS_ANCHORS else None
        self.is_exact = pair_off(self.comparison.matches_xyxy, self.comparison.targets_xyxy)
        # A row's verdict is the first of these that is true of it.
        causes: dict[int, Any] = {
            UNSCORED: ~rows.is_annotated,
            RIGHT: np.where(rows.has_true_box, self.comparison.is_right, self.is_exact),
            FALSE_ALARM: rows.has_no_target,
            NOT_EXACT: rows.has_several_targets,
        }
        if self.anchors:
            own = self.anchors.take(self.examples.photos)
            covering = hits(own.boxes_xyxy, rows.boxes_xyxy[:, None])
            # Annotations have no classes. The target's is that of the most confident anchor that covers it.
            target = own.classes[np.arange(len(rows)), (covering * (1 + own.objectness)).argmax(1)]
            causes[UNCOVERED] = ~covering.any(1)
            causes[ANOTHER] = np.full(len(rows), not cache.settings.detector.classes)
            causes[WRONG_ONE] = self.predictions.best_classes == target
            causes[WRONG_CLASS] = np.ones(len(rows), bool)
        causes[INEXACT] = self.comparison.ious > NEAR_IOU
        self.verdicts = np.select(list(causes.values()), list(causes), ELSEWHERE)  # [B] positions in VERDICTS


def score_tables(rows: Expressions, photo_sizes: np.ndarray, runs: list[EvaluatedRun]) -> dict[str, Any]:
    """Score each run by split, data set, phrase length and object size, on the rows that have one target."""
    shares = (rows.boxes_xyxy[:, 2:] - rows.boxes_xyxy[:, :2]).prod(1) / photo_sizes.prod(1)
    splits = {name: rows.splits == name for name in dict.fromkeys(rows.splits.tolist())}
    datasets = sorted(set(rows.datasets.tolist()))
    by_dataset = {f"{name} {split}": splits[split] & (rows.datasets == name) for name in datasets for split in splits}
    groupings = {
        "Split": splits,
        "Data set": by_dataset,
        "Phrase length": _bins((rows.tokens != PADDING).sum(1), LENGTHS),
        "Object size": _bins(shares, SIZES),
    }
    return {
        title: {
            name: [run.comparison.take(scored).summary() for run in runs]
            for name, among in groups.items()
            if (scored := among & rows.has_true_box).any()
        }
        for title, groups in groupings.items()
        if rows.has_true_box.any()
    }


def match_table(rows: Expressions, runs: list[EvaluatedRun]) -> dict[str, dict[str, Any]]:
    """Tell, by the number of targets, how often each run matches exactly those and how often it finds anything.

    It is empty if it would only repeat the accuracy: where all phrases have one target, and all runs give one match.
    """
    groups = {"None": rows.has_no_target, "One": rows.has_true_box, "Several": rows.has_several_targets}
    can_tell = any(not np.isnan(run.predictions.presence).all() for run in runs)
    return {
        name: {
            "phrases": int(among.sum()),
            "exact": [percent(run.is_exact[among]) for run in runs],
            "found": [percent(run.predictions.is_match[among].any(1)) for run in runs],
        }
        for name, among in groups.items()
        if among.any() and (can_tell or (rows.is_annotated & ~rows.has_true_box).any())
    }


def calibrations(rows: Expressions, runs: list[EvaluatedRun]) -> list[Calibration]:
    """Set each run's scores against its accuracy, on the rows that have one target, if there are any."""
    scored = [run.comparison.take(rows.has_true_box) for run in runs]
    return [Calibration.of(each.scores, each.is_right) for each in scored if each]


def verdict_table(rows: Expressions, runs: list[EvaluatedRun]) -> dict[str, list[float]]:
    """Give each verdict's percentage of the rows that have one target, for each run."""
    counts = np.array([np.bincount(run.verdicts[rows.has_true_box], minlength=len(VERDICTS)) for run in runs])
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    return {name: column.tolist() for name, column in zip(VERDICTS, shares.T, strict=True) if column.any()}


def _bins(values: np.ndarray, lower_ends: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return a mask of the values that fall into each named bin."""
    numbers = np.digitize(values, list(lower_ends.values())) - 1
    return {name: numbers == number for number, name in enumerate(lower_ends)}
