"""What a sweep leaves behind: its table as CSV, a plot for each varied setting, and the best recipe."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from arca.cache.files import publish
from arca.cache.records import parse_json
from arca.evaluate.labels.csv_files import write_csv
from arca.train.recipes import AnyRecipe

SUMMARY, TABLE, SPLITS_TABLE, BEST = "sweep.json", "results.csv", "splits.csv", "best.toml"
REMARKS = ("seeds", "boxes_trained_on", "note")


def spread(values: Sequence[float]) -> dict[str, float | None]:
    """The mean, and the sample standard deviation."""
    return {"mean": round(mean(values), 2), "spread": round(stdev(values), 2) if len(values) > 1 else None}


def write_results(folder: Path, result: Mapping[str, Any], best: AnyRecipe) -> None:
    """In place of an earlier sweep's."""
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
    keys, metrics, rows = result["varied"], result["metrics"], []
    for row in result["settings"]:
        figures = [row.get(metric, {}).get(name) for metric in metrics for name in ("mean", "spread")]
        rows.append([*(as_text(row["values"][key]) for key in keys), *figures, *(row[name] for name in REMARKS)])
    headers = [f"{metric}_{name}" for metric in metrics for name in ("mean", "spread")]
    write_csv(path, [[*keys, *headers, *REMARKS], *rows])


def _write_recipe(path: Path, recipe: AnyRecipe) -> None:
    """All of it, so that it gives the same fit on any recipe of its model. JSON's values are TOML's too."""
    settings = {key: value for key, value in recipe.settings().items() if key not in ("seed", "held_out_share")}
    publish(path, "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()))


def as_text(value: Any) -> Any:
    """A setting's value as `--set` takes it. Numbers stay numbers."""
    if isinstance(value, list):
        return "+".join(map(str, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else value


def _plot(path: Path, key: str, result: Mapping[str, Any]) -> None:
    """Each setting that was tried is a point. A line joins the best at each value."""
    from matplotlib.figure import Figure

    metric = result["ranked_by"]
    points = [(as_text(row["values"][key]), row[metric]) for row in result["settings"] if metric in row]
    is_number = all(isinstance(value, int | float) for value, _ in points)
    points = [(value if is_number else str(value).replace("$", r"\$"), score) for value, score in points]
    values, best = [value for value, _ in points], sorted(dict(reversed(points)).items())  # the rows are ranked
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": key, "ylabel": f"val {metric} (%)"})
    axes.plot([value for value, _ in best], [score["mean"] for _, score in best], color="lightgray")
    means, spreads = [score["mean"] for _, score in points], [score["spread"] or 0 for _, score in points]
    axes.errorbar(values, means, spreads, fmt="o", capsize=3)
    if is_number and 0 < 10 * min(values) <= max(values):
        axes.set_xscale("log", subs=[3])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("{x:g}")
    figure.savefig(content := BytesIO(), format="png", dpi=150)
    publish(path, content.getvalue())
