"""Printing the commands' results as tables. Each function takes what its command's `--json` would print."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from arca.cache.errors import printable
from arca.evaluate.scoring.metrics import describe_unchanged

Part = tuple[str, str, Mapping[str, Any]]  # a split, a data set, and their scores

BY_DETECTOR = {
    True: ". The detector was trained on them, as part of COCO",
    False: ". The detector saw none, if this is the official split",
    None: "",
}


def print_scores(scores: Mapping[str, Any]) -> None:
    parts = []
    for split, overall in scores["splits"].items():
        by_dataset = overall["by_dataset"].items()
        parts += [(split, *each) for each in ([("all", overall), *by_dataset] if len(by_dataset) > 1 else by_dataset)]
    _print_best_guess_scores([each for each in parts if each[2]["accuracy"] is not None])
    _print_match_scores([each for each in parts if "by_targets" in each[2]])
    _print_mask_scores([each for each in parts if "mask_expressions" in each[2]])
    for split, overall in scores["splits"].items():
        if (score := overall["mean_score"]) is not None:
            _print_line(f"{split}: the best guesses have a mean score of {score:.1f} percent.")
        if overall["unchanged"]:
            _print_line(describe_unchanged(split, overall["unchanged"]))
    if "boxes_trained_on" in scores:  # of a run
        _print_exposure(scores)


def _print_best_guess_scores(parts: Sequence[Part]) -> None:
    """Print the scores on phrases with one target."""
    rows = []
    for split, dataset, part in parts:
        phrases = part["by_targets"]["one"]["expressions"] if "by_targets" in part else part["expressions"]
        interval = part["interval_95"] and "{:.0f}-{:.0f}".format(*part["interval_95"])
        strict = part["accuracy_at_75"], part["accuracy_at_90"], part["mean_iou"], part["recall_at_k"]
        rows.append([split, dataset, phrases, part["accuracy"], interval, *strict])
    if rows:
        _print_table(["split", "data set"], ["phrases", "accuracy", "95%", "@.75", "@.9", "mIoU", "recall@K"], rows)


def _print_match_scores(parts: Sequence[Part]) -> None:
    """Print the scores on phrases with any number of targets."""
    names = {"precision_at_f1": "Pr@(F1=1)", "n_accuracy": "N-acc", "t_accuracy": "T-acc", "presence_auroc": "AUROC"}
    rows = []
    for split, dataset, part in parts:
        counts = [part["by_targets"][name]["expressions"] for name in ("none", "several")]
        rows.append([split, dataset, part["expressions"], *counts, *(part[key] for key in names)])
    if rows:
        _print_table(["split", "data set"], ["phrases", "none", "several", *names.values()], rows)


def _print_mask_scores(parts: Sequence[Part]) -> None:
    """Print the scores on phrases with one target and its outline."""
    names = {
        "mask_expressions": "outlines",
        "mask_mean_iou": "mask mIoU",
        "mask_overall_iou": "overall IoU",
        "mask_iou_where_right": "where box is right",
    }
    if rows := [[split, dataset, *(part[key] for key in names)] for split, dataset, part in parts]:
        _print_table(["split", "data set"], list(names.values()), rows)


def _print_exposure(scores: Mapping[str, Any]) -> None:
    """Print who had seen each split's photos before, and whether the run was trained on boxes."""
    for split, seen in scores["splits"].items():
        near = f", counting {seen['near_duplicates']:,} near-duplicates" if seen["near_duplicates"] else ""
        _print_line(
            f"{split}: the run was trained on {seen['photos_trained_on']:,} of its {seen['photos']:,} photos{near}"
            f"{BY_DETECTOR[seen['detector_trained_on_photos']]}."
        )
        if seen["near_duplicates"] is None:
            _print_line(f"{split}: to count near-duplicates too, run extract-features again, with the train rows.")
        if unreadable := seen["on_unreadable_photos"]:
            _print_line(f"{split}: {unreadable:,} phrases on photos that could not be decoded count as misses.")
    if boxes := scores["boxes_trained_on"]:
        _print_line(f"Not weakly supervised: the run was trained on {boxes:,} annotated boxes.")
    if boxes := scores["example_boxes"]:
        _print_line(f"The run's detector was learned from {boxes:,} example boxes.")


def print_predictions(predictions: Sequence[Mapping[str, Any]]) -> None:
    """Print each phrase's matches. With alternatives, the other candidates follow, each marked by "or"."""
    rows = []
    for each in predictions:
        matched = [found["bbox"] for found in each["matches"]]
        candidates = [each, *each["alternatives"]] if each["alternatives"] else []
        lines = list(map(_box_cells, each["matches"])) or [["not found"]]
        rows += [["" if number else each["text"], *cells] for number, cells in enumerate(lines)]
        rows += [["  or", *_box_cells(found)] for found in candidates if found["bbox"] not in matched]
    _print_table(["phrase", "class"], ["x", "y", "w", "h", "score"], rows)
    if unknown := dict.fromkeys(word for each in predictions for word in each["unknown_words"]):
        _print_line(
            f"The model does not know these words: {', '.join(unknown)}. "
            "For languages other than English, extract with --preset multilingual and fit again."
        )


def _box_cells(found: Mapping[str, Any]) -> list[Any]:
    return [found["class_name"], *found["bbox"], f"{found['score']:.2f}"]


def print_sweep(result: Mapping[str, Any]) -> None:
    from arca.evaluate.sweeps.results import as_text  # loads torch

    keys, metrics = result["varied"], result["metrics"]
    rows = []
    for row in result["settings"]:
        values = [as_text(row["values"][key]) for key in keys]
        labels = [f"{value:.3g}" if isinstance(value, float) else value for value in values]
        note = row["note"] or (f"trained on {row['boxes_trained_on']:,} boxes" if row["boxes_trained_on"] else "")
        rows.append([*labels, *(_with_spread(row.get(metric)) for metric in metrics), row["seeds"], note])
    _print_table(keys, [*metrics, "seeds", ""], rows)
    _print_line(f"Ranked by {result['ranked_by']}. The spread is the standard deviation over seeds.")
    if splits := result.get("splits"):
        _print_table(["data set", "split"], ["accuracy"], ([r["dataset"], r["split"], _with_spread(r)] for r in splits))


def _with_spread(figures: Mapping[str, Any] | None) -> str | None:
    if not figures:
        return None
    return f"{figures['mean']:.1f}" + ("" if figures["spread"] is None else f" ± {figures['spread']:.1f}")


def print_inspection(found: Mapping[str, Any]) -> None:
    nested = {"splits", "features", "earlier_words", "recipe", "metrics"}
    facts = {key: value for key, value in found.items() if key not in nested}
    if features := found.get("features"):
        experts = [("expert", expert) for expert in features["experts"]]
        detector = dict(features["detector"])
        segmenters = [("segmenter", detector.pop("segmenter"))] if "segmenter" in detector else []
        if "examples" in detector:
            detector["examples"] = f"{sum(detector['examples']['boxes'].values()):,} boxes"
        for role, model in [("detector", detector), *segmenters, *experts, ("words", features["text"])]:
            facts[f"{role} {model['name']}"] = _as_assignments(model, hidden={"name", "family", "classes"})
    for number, model in enumerate(found.get("earlier_words", ()), 1):
        facts[f"earlier words {number}: {model['name']}"] = _as_assignments(model, hidden={"name", "family"})
    if "recipe" in found:
        facts["recipe"] = _as_assignments(found["recipe"])
    if metrics := found.get("metrics"):
        facts["last epoch"] = _as_assignments({name: round(value, 3) for name, value in metrics[-1].items()})
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for key, value in facts.items():
        grid.add_row(printable(key), _cell(value))
    _console().print(grid)
    if splits := found.get("splits"):
        figures = [name.replace("recall_at_k", "recall@K") for name in next(iter(splits.values()))]
        _print_table(["split"], figures, ([split, *counts.values()] for split, counts in splits.items()))


def _as_assignments(settings: Mapping[str, Any], hidden: Iterable[str] = ()) -> str:
    """Spell settings as KEY=VALUE pairs on one line."""
    shown = {key: value for key, value in settings.items() if key not in hidden}
    return " ".join(f"{key}={_setting(key, value)}" for key, value in shown.items())


def _setting(key: str, value: Any) -> str:
    if isinstance(value, str):
        return value[:12] if key.endswith("sha256") else value
    return json.dumps(value, separators=(",", ":"))


def _print_table(labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table whose `labels` columns are aligned left, and whose `figures` columns right."""
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for name in [*labels, *figures]:
        table.add_column(printable(name), justify="left" if name in labels else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    _console().print(table)


def _cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case list():
            return printable(", ".join(value)) or "none"
        case float():
            return f"{value:.1f}"
    return printable(str(value))


def _print_line(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)  # a split called "[red]" stays text
