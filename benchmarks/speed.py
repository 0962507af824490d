"""Both phases beside their plain baselines, start-up left out. The sides take turns, as a machine's speed drifts."""

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from commands import arca, extract_refcoco_mini, parser, run

PHOTOS, WARM_UP_PHOTOS, EPOCHS = 120, 2, 5


def baseline(options, script, *arguments):
    figures = run(sys.executable, options.material / "bench" / script, "--device", options.device, *arguments).json()
    return max(figures.values())


def extraction(options, scratch):
    """Photos per second, from the wall time that more photos add. So hashing, decoding and writing all count."""
    photos = "--images", options.material / "refcoco-mini/unseen", "--device", options.device
    short, long = (
        arca("extract-features", *photos, "--limit", count, "--out", scratch / f"cache-{count}")
        for count in (WARM_UP_PHOTOS, WARM_UP_PHOTOS + PHOTOS)
    )
    theirs = baseline(options, "plain_extract.py", "--photos", PHOTOS)
    ours = PHOTOS / (long.seconds - short.seconds)
    return {"baseline": theirs, "arca": ours, "ratio": ours / theirs, "peak_gb": long.peak_gb}


def fitting(options, scratch):
    """Expressions per second by the wall clock, so val scores and checkpoints count.

    The first epoch goes with start-up. So does the last, whose val scores in float32 are a cost per fit.
    """
    recipe = "--recipe", "paper", "--epochs", EPOCHS, "--device", options.device
    fitted = arca("fit", options.cache, "--out", scratch / "run", *recipe)
    theirs = baseline(options, "plain_fit.py", "--steps", 24)
    ends = [second for second, line in fitted.log if re.search(r"epoch \d+/\d+  loss", line)][:-1]
    record = arca("inspect", scratch / "run", "--json").json()
    ours = record["expressions"] * (len(ends) - 1) / (ends[-1] - ends[0])
    steps_alone = median(epoch["expressions_per_second"] for epoch in record["metrics"][1:])
    return {
        "baseline": theirs,
        "arca": ours,
        "ratio": ours / theirs,
        "ratio_of_training_alone": steps_alone / theirs,
        "peak_gb": fitted.peak_gb,
    }


if __name__ == "__main__":
    phases = {"extract": extraction, "fit": fitting}
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument("--phases", nargs="+", choices=phases, default=list(phases))
    options = arguments.parse_args()
    extract_refcoco_mini(options)
    for phase in options.phases:
        rounds = []
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as scratch:
                rounds.append(phases[phase](options, Path(scratch)))
        figures = {name: [round(each[name], 2) for each in rounds] for name in rounds[0]}
        print(json.dumps({"phase": phase, "median_ratio": median(figures["ratio"]), **figures}), flush=True)
