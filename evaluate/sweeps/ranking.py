"""From trials to a table: a row for each setting, with its mean and spread over the seeds."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from arca.cache.errors import ArcaError, listing
from arca.evaluate.scoring.command import score_splits
from arca.evaluate.sweeps import summaries
from arca.evaluate.sweeps.space import Setting, Variants
from arca.evaluate.sweeps.trials import ACCURACY, RETRIEVAL, Trial, TrialRunner
from arca.train.runs import Run

TrialResults = list[tuple[Setting, list[Trial]]]


def ranked(outcomes: TrialResults, keys: list[str], variants: Variants, rank_by: str) -> dict[str, Any]:
    rows: dict[str, dict[str, Any]] = {}
    for setting, trials in outcomes:
        row = {"values": _values(setting, keys, variants), "changes": setting, **_figures(trials)}
        name = json.dumps(row["values"])
        if name not in rows or rows[name]["note"]:  # a setting that came up twice keeps its better outcome
            rows[name] = row
    # A setting that failed on any seed comes after all that did not.
    order = sorted(rows.values(), key=lambda row: (bool(row["note"]), -row.get(rank_by, {"mean": -1})["mean"]))
    if not order or not order[0]["seeds"]:
        raise ArcaError(f"No trial finished.{listing(sorted({row['note'] for row in order}))}")
    metrics = [metric for metric in (ACCURACY, RETRIEVAL) if metric in order[0]]
    return {"ranked_by": rank_by, "metrics": metrics, "varied": keys, "settings": order}


def _values(setting: Setting, keys: list[str], variants: Variants) -> Setting:
    """Of all varied keys, typed as the recipe has them. A search may draw values that make no recipe."""
    try:
        resolved = variants(setting)[0].settings()
    except ArcaError:
        resolved = setting
    return {key: resolved.get(key) for key in keys}


def _figures(trials: list[Trial]) -> dict[str, Any]:
    done = [trial for trial in trials if not trial.error]
    notes = [f"failed: {trial.error}" for trial in trials if trial.error] if trials else ["pruned"]
    metrics = done[0].scores if done else ()
    return {
        **{metric: summaries.spread([trial.scores[metric] for trial in done]) for metric in metrics},
        "seeds": len(done),
        "boxes_trained_on": max((trial.boxes_trained_on for trial in done), default=0),
        "note": notes[0] if notes else "",
        "trials": [trial.model_dump() for trial in trials],
    }


def on_all_splits(best: Mapping[str, Any], runner: TrialRunner) -> list[dict[str, Any]]:
    accuracies = defaultdict(list)
    for run in filter(None, (trial["run"] for trial in best["trials"])):
        datasets = Run(run).record.recipe.datasets
        scores = score_splits(
            run, runner.cache.path, datasets=datasets, extension=runner.extension, device=str(runner.device)
        )
        for split, overall in scores["splits"].items():
            for dataset, part in overall["by_dataset"].items():
                accuracies[dataset, split].append(part["accuracy"])
    exposure = {split: overall["photos_trained_on"] for split, overall in scores["splits"].items()}
    marks = {"boxes_trained_on": scores["boxes_trained_on"]}
    return [
        {"dataset": dataset, "split": split, **summaries.spread(each), "photos_trained_on": exposure[split], **marks}
        for (dataset, split), each in sorted(accuracies.items(), key=lambda item: item[0][0])
    ]
