"""A run's answer to each phrase, and why it is right or wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from arca.cache import Cache
from arca.cache.boxes import IOU_THRESHOLD, hits, overlaps
from arca.cache.files import PathLike
from arca.cache.tables import PADDING, Anchors, Expressions
from arca.evaluate.prediction.on_cache import examples_for
from arca.evaluate.scoring.metrics import Outcomes
from arca.train.data.examples import Examples
from arca.train.model.interface import Head, Predictions, ground
from arca.train.runs import Run

VERDICTS = (
    "Right",
    "No anchor covered the target",
    "Right class, wrong one",
    "Wrong class",
    "Another anchor",
    "Right place, inexact box",
    "Wrong place",
    "No box",
)
RIGHT, UNCOVERED, WRONG_ONE, WRONG_CLASS, ANOTHER, INEXACT, ELSEWHERE, UNSCORED = range(len(VERDICTS))
NEAR_IOU = 0.25
LENGTHS = {"1 to 2 words": 1, "3 to 4 words": 3, "5 to 7 words": 5, "8 words or more": 8}  # with their lower ends
SIZES = {"Under 5% of the photo": 0, "5 to 15%": 0.05, "15 to 30%": 0.15, "Over 30%": 0.3}


@dataclass(frozen=True)
class Judged:
    run: Run
    model: Head
    examples: Examples
    predictions: Predictions
    anchors: Anchors | None  # of the examples' photos, if the run chooses among them
    outcomes: Outcomes
    verdicts: np.ndarray  # [B] positions in VERDICTS


def judge(
    run: Run, cache: Cache, rows: Expressions, images: PathLike, extension: PathLike | None, device: torch.device
) -> Judged:
    model, examples = run.load_model(device, extension), examples_for(run.record, cache, rows, device, images)
    predictions = ground(model, examples)
    outcomes = Outcomes(overlaps(predictions.boxes_xyxy, rows.boxes_xyxy), examples.photos, None)
    causes: dict[int, Any] = {UNSCORED: ~rows.has_true_box, RIGHT: outcomes.ious > IOU_THRESHOLD}
    anchors = cache.stored_anchors(examples.photo_ids) if run.record.method.HAS_ANCHORS else None
    if anchors:
        photos = examples.photos
        covering = hits(anchors.boxes_xyxy[photos], rows.boxes_xyxy[:, None])
        # Annotations have no classes. The target's is that of the most confident anchor that covers it.
        target = anchors.classes[photos, (covering * (1 + anchors.objectness[photos])).argmax(1)]
        outcomes = outcomes._replace(reachable=np.asarray(covering.any(1)))
        causes |= {
            UNCOVERED: ~covering.any(1),
            ANOTHER: np.full(len(rows), not cache.settings.detector.classes),
            WRONG_ONE: predictions.best_classes == target,
            WRONG_CLASS: np.ones(len(rows), bool),
        }
    verdicts = np.select([*causes.values(), outcomes.ious > NEAR_IOU], [*causes, INEXACT], ELSEWHERE)
    return Judged(run, model, examples, predictions, anchors, outcomes, verdicts)


def score_tables(rows: Expressions, photo_sizes: np.ndarray, runs: list[Judged]) -> dict[str, Any]:
    """For each way of grouping the rows that have a box: each group's summary by each run."""
    shares = (rows.boxes_xyxy[:, 2:] - rows.boxes_xyxy[:, :2]).prod(1) / photo_sizes.prod(1)
    splits = {name: rows.splits == name for name in dict.fromkeys(rows.splits.tolist())}
    datasets = sorted(set(rows.datasets.tolist()))
    groupings = {
        "Split": splits,
        "Data set": {
            f"{name} {split}": splits[split] & (rows.datasets == name) for name in datasets for split in splits
        },
        "Phrase length": _bins((rows.tokens != PADDING).sum(1), LENGTHS),
        "Object size": _bins(shares, SIZES),
    }
    return {
        title: {
            name: [run.outcomes.take(scored).summary() for run in runs]
            for name, among in groups.items()
            if (scored := among & rows.has_true_box).any()
        }
        for title, groups in groupings.items()
        if rows.has_true_box.any()
    }


def verdict_table(runs: list[Judged]) -> dict[str, list[float]]:
    """Each run's percentages, of the rows that have a box."""
    counts = np.array([np.bincount(run.verdicts, minlength=len(VERDICTS))[:UNSCORED] for run in runs])
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    return {name: column.tolist() for name, column in zip(VERDICTS, shares.T, strict=False) if column.any()}


def _bins(values: np.ndarray, lower_ends: dict[str, Any]) -> dict[str, np.ndarray]:
    numbers = np.digitize(values, list(lower_ends.values())) - 1
    return {name: numbers == number for number, name in enumerate(lower_ends)}
