"""Measures presence, matches and calibration, as means over the given runs."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from arca.cache.boxes import iou, xywh_to_xyxy
from commands import arca
from data import extract, parser, rows_of, write_rows

LARGE = 0.02  # of the photo's area
CLASSES = 5
SCORE_EDGES = [0, 0.3, 0.5, 0.7, 0.9, 1]


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_questions(options, objects):
    """Write the split "mixed", of gRefCOCO's rows with the same photos' val rows, and the split "every"."""
    unusual = read_rows(options.none_or_several)
    photos = {row["image"] for row in unusual}
    mixed = [*unusual, *(row for row in rows_of(options.cache, "val") if row["image"] in photos)]
    classes = sorted({each["class"] for things in objects.values() for each in things})
    every = [{"image": photo, "text": f"every {name}", "split": "every"} for photo in objects for name in classes]
    return write_rows(options.work / "questions.jsonl", [*(row | {"split": "mixed"} for row in mixed), *every])


def labelled(run, options, split):
    out = options.work / f"{split}.jsonl"
    arca("label", run, options.cache, "--split", split, "--out", out)
    return read_rows(out)


def none_or_several(run, options):
    scores = arca("score-splits", run, options.cache, "--split=mixed", "--json").json()["splits"]["mixed"]
    return {
        "AUROC of presence": scores["presence_auroc"],
        "No target: no match": scores["n_accuracy"],
        "One target: some match": scores["by_targets"]["one"]["found"],
        "Two targets: exactly those": scores["by_targets"]["several"]["precision_at_f1"],
        "Pr@(F1=1)": scores["precision_at_f1"],
    }


def calibration(run, options):
    rows, truth = labelled(run, options, "val"), rows_of(options.cache, "val")
    scores = np.array([row["score"] for row in rows])
    is_right = iou(*(xywh_to_xyxy(np.array([row["bbox"] for row in each])) for each in (rows, truth))) > 0.5
    figures = {"Accuracy": 100 * is_right.mean(), "Mean score": 100 * scores.mean()}
    bins = np.digitize(scores, SCORE_EDGES[1:-1])
    for number, low in enumerate(SCORE_EDGES[:-1]):
        figures[f"Right, of scores from {low} to {SCORE_EDGES[number + 1]}"] = 100 * is_right[bins == number].mean()
    return figures


def every_one(run, options, objects):
    """Pair matches with objects, best score first. The classes that are shown have the most large objects."""
    areas = {photo: np.prod(Image.open(options.images / photo).size) for photo in objects}
    counts = {}
    for row in labelled(run, options, "every"):
        name = row["text"].removeprefix("every ")
        things = np.array([each["bbox"] for each in objects[row["image"]] if each["class"] == name]).reshape(-1, 4)
        is_found, is_large = np.zeros(len(things), bool), things[:, 2:].prod(1) > LARGE * areas[row["image"]]
        for match in row["matches"] if len(things) else ():
            overlaps = iou(xywh_to_xyxy(np.array(match["bbox"])), xywh_to_xyxy(things)) * ~is_found
            is_found[overlaps.argmax()] |= overlaps.max() > 0.5
        counts.setdefault(name, Counter()).update(
            matches=len(row["matches"]), right=is_found.sum(), large=is_large.sum(), found=(is_found & is_large).sum()
        )
    commonest = {name: counts[name] for name in sorted(counts, key=lambda name: -counts[name]["large"])[:CLASSES]}
    pooled = {"those together": sum(commonest.values(), Counter()), "all classes": sum(counts.values(), Counter())}
    figures = {}
    for name, count in (commonest | pooled).items():
        figures[f"Precision, {name}"] = 100 * count["right"] / count["matches"]
        figures[f"Recall of large ones, {name}"] = 100 * count["found"] / count["large"]
    return figures


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("work", type=Path, help="a folder for the questions and the labels")
    arguments.add_argument("runs", nargs="+", type=Path, help="runs that were fitted on the cache's features")
    arguments.add_argument("--none-or-several", required=True, type=Path, help="rows with `bboxes` on val photos")
    arguments.add_argument("--objects", required=True, type=Path, help="the val photos' true objects")
    options = arguments.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    objects = {photo["image"]: photo["objects"] for photo in read_rows(options.objects)}
    extract(options)
    extract(options, write_questions(options, objects))
    results = [
        none_or_several(run, options) | calibration(run, options) | every_one(run, options, objects)
        for run in options.runs
    ]
    for name in results[0]:
        values = [each[name] for each in results]
        print(f"| {name} | {np.mean(values):.1f} | {', '.join(f'{value:.1f}' for value in values)} |")
