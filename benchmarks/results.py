"""Writes the results page: every recipe, ablation and control on the val split, as means of three seeds."""

import dataclasses
import json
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
from commands import arca
from data import extract, parser

SEEDS, ALL_BOXES, CONFIDENT, CPU = 3, 10**6, 0.9, torch.device("cpu")
PLAED_HEADING = "\n## PLAED\n"
ADDITIONS = {
    "Phrases made from detections": "made_phrases=0",
    "Cosine similarity": "cosine_scale=0",
    "The whole sentence for attributes": "attribute_text=subject",
    "The colour cue": "colour_cue=false",
    "The box cue": "box_cue=false",
    "The prior": "prior=false",
    "The bag loss": "contrast=best",
    "The joint contrast": "joint_contrast=false",
}
UNAIDED = {
    "Nothing else": "made_phrases=0",
    **{name: f"made_phrases=0 {ADDITIONS[name]}" for name in ("The box cue", "The prior", "The bag loss")},
}
TABLE_2 = {
    "Baseline, flat": "enhancer=false relation_encoder=false",
    "+ AttrEnhancer, flat": "relation_encoder=false",
    "+ AnchorRel": "enhancer=false",
    "+ both": "",
}
TABLE_3 = {
    "Neither": "diversity_weight=0 consistency_weight=0",
    "L_div": "consistency_weight=0",
    "L_cons": "diversity_weight=0",
    "Both": "",
}
FIGURE_3 = {f"{count} prototypes": f"prototypes={count}" if count != 100 else "" for count in (25, 50, 100, 200, 400)}
SHARES = {"A quarter": "train_share=0.25", "A half": "train_share=0.5", "All": ""}
BOXES = {"None": "", "240": "box_budget=240", "All": f"box_budget={ALL_BOXES}"}


class Results:
    def __init__(self, options, workers=None):
        self.options, self.cache, self.workers = options, Cache(options.cache), [f"--workers={workers}"] * bool(workers)
        self.val = self.cache.select(["val"])
        self.datasets = sorted(set(self.val.datasets.tolist()))
        self.swept = {}  # rows of the default recipe's sweeps, by their changes

    def with_preset(self, preset):
        """The default recipe on other features."""
        options = Namespace(**vars(self.options) | {"cache": self.options.work / f"{preset}-cache"})
        extract(options, f"--preset={preset}")
        other = Results(options)
        return other.by_seed(other.sweep()[0]), other.recall()

    def recall(self):
        return arca("inspect", self.cache.path, "--json").json()["splits"]["val"]["recall_at_k"]

    def sweep(self, *flags):
        where = "--out", self.options.work / "sweep", "--device", self.options.device, *self.workers
        return arca("sweep", self.options.cache, *where, "--seeds", SEEDS, "--json", *flags).json()["settings"]

    def sweep_default(self, all_changes):
        """Single changes share one sweep, which keeps every core busy."""
        values = {}
        for key, value in sorted(change.split("=") for change in all_changes if change.count("=") == 1):
            values.setdefault(key, []).append(value)
        rows = self.sweep("--ablate", *(f"--vary={key}={','.join(each)}" for key, each in values.items()))
        for changes in (change for change in all_changes if change.count("=") > 1):
            rows += self.sweep(*(f"--vary={change}" for change in changes.split()))
        self.swept = {" ".join(map("=".join, row["changes"].items())): row for row in rows}

    def from_photos_alone(self):
        photos, bare = self.options.work / "train-photos", self.options.work / "bare-cache"
        if not bare.exists():
            for name in self.cache.photos_of(self.cache.select(["train"]))[0].names.tolist():
                (photos / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.options.images / name, photos / name)
            # A copy without its expressions spares computing the features again.
            self.cache.manifest.model_copy(update={"contents": None}).write(shutil.copytree(self.cache.path, bare))
        arca("extract-features", "--images", photos, "--out", bare)
        runs = [self.options.work / f"bare-run-{seed}" for seed in range(SEEDS)]
        for seed, run in enumerate(runs):
            arca("fit", bare, "--out", run, "--seed", seed, "--device", self.options.device)
        return [self.right(run) for run in runs]

    def right(self, run, shuffled=False):
        run = Run(run)
        order = np.random.default_rng(run.record.recipe.seed).permutation(len(self.val)) if shuffled else slice(None)
        phrases = {name: getattr(self.val, name)[order] for name in ("texts", "tokens", "subject_spans")}
        examples = Evaluator(run.record, self.cache, dataclasses.replace(self.val, **phrases), CPU).examples
        return hits(ground(run.load_model(CPU), examples).boxes_xyxy, self.val.boxes_xyxy)

    def by_seed(self, row, shuffled=False):
        return [self.right(trial["run"], shuffled) for trial in row["trials"]]

    def largest_confident_box(self):
        anchors = self.cache.anchors(self.cache.photos.ids[self.val.photos])
        areas = (anchors.boxes_xyxy[..., 2:] - anchors.boxes_xyxy[..., :2]).prod(2) * (anchors.objectness > CONFIDENT)
        return [hits(anchors.boxes_xyxy[np.arange(len(areas)), areas.argmax(1)], self.val.boxes_xyxy)]

    def table(self, heading, rows):
        lines = [[heading, "All", *self.datasets], ["---"] * (2 + len(self.datasets))]
        for name, seeds in rows.items():
            overall = [100 * right.mean() for right in seeds]
            parts = (100 * np.mean(seeds, 0)[self.val.datasets == dataset].mean() for dataset in self.datasets)
            spread = f" ± {stdev(overall):.1f}" if len(seeds) > 1 else ""
            lines.append([name, f"{mean(overall):.1f}{spread}", *(f"{part:.1f}" for part in parts)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def table_of(self, heading, changes):
        named = {f"{name} (`{change}`)" if change else name: change for name, change in changes.items()}
        return self.table(heading, {name: self.by_seed(self.swept[change]) for name, change in named.items()})

    def agreement(self):
        """Only weak settings on all the data, which is what a user without boxes would compare."""
        rows = [row for change, row in self.swept.items() if not change.startswith(("box_budget", "train_share"))]
        accuracy, retrieval = (np.array([row[name]["mean"] for row in rows]) for name in ("accuracy", "retrieval"))
        return {
            "settings": len(rows),
            "correlation": spearmanr(accuracy, retrieval).statistic,
            "regret": accuracy.max() - accuracy[retrieval.argmax()],
            "lowest": accuracy.min(),
            "highest": accuracy.max(),
        }


def page(results):
    tables = {"table_2": TABLE_2, "table_3": TABLE_3, "figure_3": FIGURE_3, "shares": SHARES, "boxes": BOXES}
    tables["unaided"] = UNAIDED
    results.sweep_default({change for table in (ADDITIONS, *tables.values()) for change in table.values()})
    default, alone = results.swept[""], results.from_photos_alone()
    fine, fine_recall = results.with_preset("fine")
    recipes = {
        "`default`": results.by_seed(default),
        "`default`, with `--preset fine`": fine,
        "`default`, from the train photos alone, with no phrases": alone,
        "`paper`": results.by_seed(results.sweep("--recipe", "paper", "--workers", SEEDS)[0]),
    }
    controls = {
        "`default`, given other rows' phrases": results.by_seed(default, shuffled=True),
        f"The largest box with an objectness above {CONFIDENT}": results.largest_confident_box(),
        "`default`, trained with all boxes": results.by_seed(results.swept[f"box_budget={ALL_BOXES}"]),
    }
    headings = {"shares": "Train photos and their phrases", "boxes": "Train rows with a box", "unaided": "Without"}
    return (
        Path(__file__)
        .with_name("results_template.md")
        .read_text(encoding="utf-8")
        .format(
            recall=results.recall(),
            fine_recall=fine_recall,
            recipes=results.table("Recipe", recipes),
            controls=results.table("Control", controls),
            additions=results.table_of("Without", {"Nothing": ""} | ADDITIONS),
            **{name: results.table_of(headings.get(name, ""), table) for name, table in tables.items()},
            **results.agreement(),
        )
    )


def parse_options(description):
    arguments = parser(description)
    arguments.add_argument("work", type=Path, help="a folder for the fits, which a rerun reuses")
    arguments.add_argument("page", type=Path, help="the file to write; its other model's part is kept")
    return arguments.parse_args()


def parts_of(path):
    """ARCA's part of the page, PLAED's heading, and PLAED's part."""
    return (path.read_text(encoding="utf-8") if path.exists() else "").partition(PLAED_HEADING)


if __name__ == "__main__":
    options = parse_options(__doc__)
    extract(options)
    results = Results(options)
    options.page.write_text(page(results) + "".join(parts_of(options.page)[1:]), encoding="utf-8")
    trials = [trial for row in results.swept.values() for trial in row["trials"]]
    print(json.dumps({"most_trial_over_training": max(t["seconds"] / t["training_seconds"] for t in trials)}))
