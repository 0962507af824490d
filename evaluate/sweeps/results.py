"""A sweep's results: the ranked table of settings, and the CSV files, plots and best recipe made from it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from arca.cache.errors import ArcaError, listing
from arca.cache.files import publish
from arca.cache.records import parse_json
from arca.evaluate.labels.formats import write_csv
from arca.evaluate.scoring.command import score_splits
from arca.evaluate.sweeps.space import Setting, Variants
from arca.evaluate.sweeps.trials import METRICS, Trial, TrialResults, TrialRunner
from arca.train.recipes import AnyRecipe

SUMMARY, TABLE, SPLITS_TABLE, BEST = "sweep.json", "results.csv", "splits.csv", "best.toml"
REMARKS = ("seeds", "boxes_trained_on", "note")


def rank_settings(tried: TrialResults, keys: list[str], variants: Variants, rank_by: str) -> dict[str, Any]:
    """Make the table that sweep.json holds: a row for each setting, with its scores over seeds, best first."""
    rows: dict[str, dict[str, Any]] = {}
    for setting, trials in tried:
        row = {"values": _values(setting, keys, variants), "changes": setting, **_summarise_seeds(trials)}
        name = json.dumps(row["values"])
        if name not in rows or rows[name]["note"]:  # a setting that came up twice keeps its better result
            rows[name] = row
    # A setting that failed on any seed comes after all that did not.
    order = sorted(rows.values(), key=lambda row: (bool(row["note"]), -row.get(rank_by, {"mean": -1})["mean"]))
    if not order or not order[0]["seeds"]:
        raise ArcaError(f"No trial finished.{listing(sorted({row['note'] for row in order}))}")
    metrics = [metric for metric in METRICS if metric in order[0]]
    return {"ranked_by": rank_by, "metrics": metrics, "varied": keys, "settings": order}


def _values(setting: Setting, keys: list[str], variants: Variants) -> Setting:
    """Give the value of every varied key, typed as in the recipe, or as drawn if they make no valid recipe."""
    try:
        resolved = variants(setting)[0].settings()
    except ArcaError:
        resolved = setting
    return {key: resolved.get(key) for key in keys}


def _summarise_seeds(trials: list[Trial]) -> dict[str, Any]:
    """Summarise the trials of one setting, with a note if any failed or if it was pruned."""
    done = [trial for trial in trials if not trial.error]
    notes = [f"failed: {trial.error}" for trial in trials if trial.error] if trials else ["pruned"]
    metrics = done[0].scores if done else ()
    return {
        **{metric: spread([trial.scores[metric] for trial in done]) for metric in metrics},
        "seeds": len(done),
        "boxes_trained_on": max((trial.boxes_trained_on for trial in done), default=0),
        "note": notes[0] if notes else "",
        "trials": [trial.model_dump() for trial in trials],
    }


def score_all_splits(best: Mapping[str, Any], runner: TrialRunner, datasets: Sequence[str]) -> list[dict[str, Any]]:
    """Score the best setting's runs on every split of every data set, and average over the seeds."""
    device = str(runner.device)
    accuracies = defaultdict(list)
    for run in filter(None, (trial["run"] for trial in best["trials"])):
        scores = score_splits(run, runner.cache.path, datasets=datasets, extension=runner.extension, device=device)
        for split, overall in scores["splits"].items():
            for dataset, part in overall["by_dataset"].items():
                if part["accuracy"] is not None:  # or else none of its phrases has exactly one target
                    accuracies[dataset, split].append(part["accuracy"])
    seen = {split: overall["photos_trained_on"] for split, overall in scores["splits"].items()}
    marks = {"boxes_trained_on": scores["boxes_trained_on"]}
    return [
        {"dataset": dataset, "split": split, **spread(each), "photos_trained_on": seen[split], **marks}
        for (dataset, split), each in sorted(accuracies.items(), key=lambda item: item[0][0])
    ]


def spread(values: Sequence[float]) -> dict[str, float | None]:
    """Give the mean and the sample standard deviation."""
    return {"mean": round(mean(values), 2), "spread": round(stdev(values), 2) if len(values) > 1 else None}


def write_results(folder: Path, result: Mapping[str, Any], best: AnyRecipe) -> None:
    """Write the tables, the plots and the best recipe, in place of those of an earlier sweep."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        for key in parse_json((folder / SUMMARY).read_bytes())["varied"]:
            (folder / f"plot-{key}.png").unlink(missing_ok=True)
    (folder / SPLITS_TABLE).unlink(missing_ok=True)
    publish(folder / SUMMARY, json.dumps(result, indent=1))
    _write_recipe(folder / BEST, best)
    _write_table(folder / TABLE, result)
    if splits := result.get("splits"):
        write_csv(folder / SPLITS_TABLE, [splits[0], *(row.values() for row in splits)])
    for key in result["varied"]:
        _plot(folder / f"plot-{key}.png", key, result)


def _write_table(path: Path, result: Mapping[str, Any]) -> None:
    keys, metrics = result["varied"], result["metrics"]
    rows = []
    for row in result["settings"]:
        figures = [row.get(metric, {}).get(name) for metric in metrics for name in ("mean", "spread")]
        rows.append([*(as_text(row["values"][key]) for key in keys), *figures, *(row[name] for name in REMARKS)])
    headers = [f"{metric}_{name}" for metric in metrics for name in ("mean", "spread")]
    write_csv(path, [[*keys, *headers, *REMARKS], *rows])


def _write_recipe(path: Path, recipe: AnyRecipe) -> None:
    """Write a whole recipe as TOML, so that it gives the same fit on top of any recipe of its model.

    JSON's values are valid in TOML too.
    """
    settings = {key: value for key, value in recipe.settings().items() if key not in ("seed", "held_out_share")}
    publish(path, "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()))


def as_text(value: Any) -> Any:
    """Spell a setting's value as `--set` takes it. Numbers stay numbers."""
    if isinstance(value, list):
        return "+".join(map(str, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else value


def _plot(path: Path, key: str, result: Mapping[str, Any]) -> None:
    """Plot the score against one varied key. Each setting is a point, and a line joins the best at each value."""
    from matplotlib.figure import Figure

    metric = result["ranked_by"]
    points = [(as_text(row["values"][key]), row[metric]) for row in result["settings"] if metric in row]
    is_number = all(isinstance(value, int | float) for value, _ in points)
    points = [(value if is_number else str(value).replace("$", r"\$"), score) for value, score in points]
    values = [value for value, _ in points]
    best = sorted(dict(reversed(points)).items())  # the rows are ranked
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": key, "ylabel": f"val {metric} (%)"})
    axes.plot([value for value, _ in best], [score["mean"] for _, score in best], color="lightgray")
    means = [score["mean"] for _, score in points]
    spreads = [score["spread"] or 0 for _, score in points]
    axes.errorbar(values, means, spreads, fmt="o", capsize=3)
    if is_number and 0 < 10 * min(values) <= max(values):
        axes.set_xscale("log", subs=[3])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("{x:g}")
    figure.savefig(content := BytesIO(), format="png", dpi=150)
    publish(path, content.getvalue())
