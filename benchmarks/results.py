"""Writes the results page: recipes, probes, ablations and controls, as means of three seeds."""

import dataclasses
import shutil
from argparse import Namespace
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import torch
from scipy.stats import spearmanr

from arca.cache import Cache
from arca.cache.boxes import hits
from arca.evaluate.evaluator import Evaluator
from arca.train.model.interface import ground
from arca.train.runs import Run
from commands import arca, without_phrases
from data import extract, parser
from probes import write_probes

SEEDS, CONFIDENT, CPU = 3, 0.9, torch.device("cpu")
PLAED_HEADING = "\n## PLAED\n"
ADDITIONS = {
    "Nothing": "",
    "Made phrases": "made_phrases=0",
    "Polarity": "polarity=false",
    "The order cue": "order_cue=false",
    "The colour cue": "colour_cue=false",
    "Cosine similarity": "cosine_scale=0",
    "The whole sentence for attributes": "attribute_text=subject",
    "The prior": "prior=false",
    "Matches": "matches=false",
}
PARTS = {
    "Nothing": "",
    "The attribute enhancer": "enhancer=false",
    "The relation encoder": "relation_encoder=false",
    "Both": "enhancer=false relation_encoder=false",
}
ALL_BOXES = "box_budget=1000000"


class Results:
    """Fits on one cache, and tables of how often they are right. A result is a [rows] array for each seed."""

    def __init__(self, options, workers=None):
        self.options, self.cache, self.workers = options, Cache(options.cache), [f"--workers={workers}"] * bool(workers)
        rows = self.cache.select()
        self.rows = rows.take(rows.has_true_box)
        self.columns = {"Val": self.rows.splits == "val"}
        self.columns |= self.by_dataset("val") | {"Train rows": self.rows.splits == "train"}

    def by_dataset(self, split):
        """Columns for a split's data sets, in the order of their first rows."""
        in_split = self.rows.splits == split
        return {name: in_split & (self.rows.datasets == name) for name in self.rows.datasets[in_split].tolist()}

    def multilingual(self):
        """The same rows with the multilingual preset's words."""
        options = Namespace(**vars(self.options) | {"cache": self.options.work / "multilingual-cache"})
        if not options.cache.exists():
            shutil.copytree(self.cache.path, options.cache)  # which spares computing the photos again
        extract(options, *options.more_annotations, "--preset=multilingual")
        return Results(options)

    def recall(self):
        return arca("inspect", self.cache.path, "--json").json()["splits"]["val"]["recall_at_k"]

    def sweep(self, *flags):
        where = "--out", self.options.work / "sweep", "--device", self.options.device, *self.workers
        return arca("sweep", self.options.cache, *where, "--seeds", SEEDS, "--json", *flags).json()["settings"]

    def sweep_changes(self, all_changes, *flags):
        """Give a row of a sweep for each change. Single changes share one sweep, which keeps every core busy."""
        values = {}
        for key, value in sorted(change.split("=") for change in all_changes if change.count("=") == 1):
            values.setdefault(key, []).append(value)
        rows = self.sweep("--ablate", *(f"--vary={key}={','.join(each)}" for key, each in values.items()), *flags)
        for changes in (change for change in all_changes if change.count("=") > 1):
            rows += self.sweep(*(f"--vary={change}" for change in changes.split()), *flags)
        return {" ".join(map("=".join, row["changes"].items())): row for row in rows}

    def from_photos_alone(self):
        bare = without_phrases(self.cache, self.options.images, self.options.work)
        runs = [self.options.work / f"bare-run-{seed}" for seed in range(SEEDS)]
        for seed, run in enumerate(runs):
            arca("fit", bare, "--out", run, "--seed", seed, "--device", self.options.device)
        return [self.right(run) for run in runs]

    def right(self, run, shuffled=False):
        run = Run(run)
        order = np.arange(len(self.rows))
        for split in set(self.rows.splits.tolist()) if shuffled else ():
            in_split = self.rows.splits == split
            order[in_split] = np.random.default_rng(run.record.recipe.seed).permutation(order[in_split])
        phrases = {name: getattr(self.rows, name)[order] for name in ("texts", "tokens", "subject_spans")}
        examples = Evaluator(run.record, self.cache, dataclasses.replace(self.rows, **phrases), CPU).examples
        return hits(ground(run.load_model(CPU), examples).boxes_xyxy, self.rows.boxes_xyxy)

    def by_seed(self, row, shuffled=False):
        return [self.right(trial["run"], shuffled) for trial in row["trials"]]

    def largest_confident_box(self):
        anchors = self.cache.anchors(self.cache.photos.ids[self.rows.photos])
        areas = (anchors.boxes_xyxy[..., 2:] - anchors.boxes_xyxy[..., :2]).prod(2) * (anchors.objectness > CONFIDENT)
        return [hits(anchors.boxes_xyxy[np.arange(len(areas)), areas.argmax(1)], self.rows.boxes_xyxy)]

    def table(self, heading, results, columns=None):
        """The first column also has the standard deviation over seeds."""
        columns = {name: rows for name, rows in (columns or self.columns).items() if rows.any()}
        lines = [[heading, *columns], ["---"] * (1 + len(columns))]
        for name, seeds in results.items():
            first, *others = ([100 * right[rows].mean() for right in seeds] for rows in columns.values())
            spread = f" ± {stdev(first):.1f}" if len(seeds) > 1 else ""
            lines.append([name, f"{mean(first):.1f}{spread}", *(f"{mean(each):.1f}" for each in others)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines) if columns else "Not measured."

    def table_of(self, heading, changes, swept, columns=None):
        named = {f"{name} (`{change}`)" if change else name: change for name, change in changes.items()}
        return self.table(heading, {name: self.by_seed(swept[change]) for name, change in named.items()}, columns)


def agreement(rows):
    """Measure how well the stand-ins rank these rows of a sweep. They are all that a user without boxes has."""
    accuracy = np.array([row["accuracy"]["mean"] for row in rows])
    lines = [
        "| `--rank-by` | Rank correlation with accuracy | Its first choice is below the best by |",
        "|---|---|---|",
    ]
    for name in ("proxy", "retrieval"):
        scores = np.array([row[name]["mean"] for row in rows])
        regret = accuracy.max() - accuracy[scores.argmax()]
        lines.append(f"| `{name}` | {spearmanr(accuracy, scores).statistic:.2f} | {regret:.1f} |")
    return {"settings": len(rows), "stand_ins": "\n".join(lines), "lowest": accuracy.min(), "highest": accuracy.max()}


def page(results):
    default = results.sweep_changes({ALL_BOXES})
    alone = results.from_photos_alone()
    multilingual = results.multilingual()
    translated = multilingual.by_seed(multilingual.sweep()[0])
    quick = results.sweep_changes(
        {*ADDITIONS.values(), *PARTS.values()}, "--recipe=quick", "--set=relation_encoder=true"
    )
    recipes = {
        "`default`": results.by_seed(default[""]),
        "`default`, from the train photos alone": alone,
        "`quick`": results.by_seed(results.sweep("--recipe=quick")[0]),
        "`default`, with `--preset multilingual`": translated,
    }
    controls = {
        "`default`, given other rows' phrases": results.by_seed(default[""], shuffled=True),
        f"The largest box with an objectness above {CONFIDENT}": results.largest_confident_box(),
        "`default`, trained with all boxes": results.by_seed(default[ALL_BOXES]),
    }
    languages = {"`default`": recipes["`default`"], "`multilingual`": translated}
    probes = results.by_dataset("probe")
    summary = {name: results.columns[name] for name in ("Val", "Train rows")}
    with_probes = summary | {name: probes[name] for name in ("negated", "ordinal", "relation") if name in probes}
    template = Path(__file__).with_name("results_template.md").read_text(encoding="utf-8")
    return template.format(
        recall=results.recall(),
        recipes=results.table("Recipe", recipes),
        controls=results.table("Control", controls),
        probes=results.table("Recipe", recipes, probes) if probes else "Not measured.",
        languages=results.table("Preset", languages, results.by_dataset("translated") or summary),
        parts=results.table_of("Without", PARTS, quick, with_probes),
        additions=results.table_of("Without", ADDITIONS, quick, with_probes),
        **agreement(list(quick.values())),
    )


def parse_options(description):
    arguments = parser(description)
    arguments.add_argument("work", type=Path, help="a folder for the fits, which a rerun reuses")
    arguments.add_argument("page", type=Path, help="the file to write; its other model's part is kept")
    arguments.add_argument("--objects", type=Path, help="the val photos' true objects, from which probes are built")
    arguments.add_argument("--translated", type=Path, help="val rows in the split 'translated', a data set a language")
    options = arguments.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    options.more_annotations = [options.translated] if options.translated else []
    if options.objects:
        options.more_annotations.append(write_probes(options.objects, options.images, options.work / "probes.jsonl"))
    return options


def parts_of(path):
    """ARCA's part of the page, PLAED's heading, and PLAED's part."""
    return (path.read_text(encoding="utf-8") if path.exists() else "").partition(PLAED_HEADING)


if __name__ == "__main__":
    options = parse_options(__doc__)
    extract(options, *options.more_annotations)
    results = Results(options)
    options.page.write_text(page(results) + "".join(parts_of(options.page)[1:]), encoding="utf-8")
