"""The headline ratios, each beside its plain baseline. The sides take turns, as a machine's speed drifts."""

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from commands import arca, extract_refcoco_mini, parser, run

PHOTOS, WARM_UP_PHOTOS, EPOCHS, PAPER_EPOCHS = 120, 2, 5, 25
# The script's own two figures, less bfloat16 where it is emulated: that takes minutes, and is never the faster one.
PLAIN_FIT = """
import argparse, runpy, sys, torch
from arca.extract.devices import fastest_dtype
options = argparse.Namespace(device=sys.argv[2], steps=16, anchor_width=256, expert_widths=[384])
speed, is_native = runpy.run_path(sys.argv[1])["speed"], fastest_dtype(torch.device(options.device)) == torch.bfloat16
print(max(speed(options, bfloat16) for bfloat16 in {False, is_native}))
"""


def extraction(options, scratch):
    """Photos per second, from the wall time that more photos add. So hashing, decoding and writing all count."""
    device = "--device", options.device
    photos = "--images", options.material / "refcoco-mini/unseen", *device
    short, long = (
        arca("extract-features", *photos, "--limit", count, "--out", scratch / f"cache-{count}")
        for count in (WARM_UP_PHOTOS, WARM_UP_PHOTOS + PHOTOS)
    )
    plain = run(sys.executable, options.material / "bench/plain_extract.py", "--photos", PHOTOS, *device)
    theirs, ours = max(plain.json().values()), PHOTOS / (long.seconds - short.seconds)
    yield "extract-features, photos/s", theirs, ours, ours / theirs


def fitting(options, scratch):
    """Of the paper's recipe, the first epoch goes with start-up. So does the last, whose val scores are in float32."""
    fit = "fit", options.cache, "--device", options.device
    paper = arca(*fit, "--out", scratch / "paper", "--recipe", "paper", "--epochs", EPOCHS)
    theirs = run(sys.executable, "-c", PLAIN_FIT, options.material / "bench/plain_fit.py", options.device).json()
    default = arca(*fit, "--out", scratch / "default")

    record = arca("inspect", scratch / "paper", "--json").json()
    training = median(epoch["expressions_per_second"] for epoch in record["metrics"][1:])
    yield "fit --recipe paper, phrases/s", theirs, training, training / theirs
    ends = [second for second, line in paper.log if re.search(r"epoch \d+/\d+  loss", line)][:-1]
    with_val = record["expressions"] * (len(ends) - 1) / (ends[-1] - ends[0])
    yield "the same, with val scores after each epoch", theirs, with_val, with_val / theirs
    their_seconds = PAPER_EPOCHS * record["expressions"] / theirs
    yield "a whole default fit, seconds", their_seconds, default.seconds, their_seconds / default.seconds


if __name__ == "__main__":
    phases = {"extract": extraction, "fit": fitting}
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument("--phases", nargs="+", choices=phases, default=list(phases))
    options = arguments.parse_args()
    extract_refcoco_mini(options)
    for phase in options.phases:
        rounds = {}
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as scratch:
                for name, *figures in phases[phase](options, Path(scratch)):
                    rounds.setdefault(name, []).append([round(figure, 2) for figure in figures])
        for name, figures in rounds.items():
            columns = dict(zip(("baseline", "arca", "ratio"), zip(*figures, strict=True), strict=True))
            print(json.dumps({"figure": name, "median_ratio": median(columns["ratio"]), **columns}), flush=True)
