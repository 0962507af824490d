"""The headline ratios, each beside its plain baseline. The sides take turns, as a machine's speed drifts."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from commands import arca, run
from data import extract_for_timing, speed_parser

WARM_UP_PHOTOS, EPOCHS, PAPER_EPOCHS = 2, 5, 25
PLAIN_EXTRACT, PLAIN_FIT = (Path(__file__).with_name(f"plain_{phase}.py") for phase in ("extract", "fit"))
# oneDNN serves both OpenVINO and torch. The other two are torch's own kernels and its matrix library.
AVX2_ALONE = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def extraction(options, scratch):
    """Photos a second, from the wall time that more photos add. So hashing, decoding and writing all count."""
    device = "--device", options.device
    theirs = run(sys.executable, PLAIN_EXTRACT, options.images, "--photos", options.plain_photos, *device).json()
    for number, flags in enumerate(["", *options.also]):
        command, out = ["extract-features", "--images", options.images, *device, *flags.split()], scratch / str(number)
        arca(*command, "--limit=1", "--out", out / "first")  # converts the models
        short = arca(*command, "--limit", WARM_UP_PHOTOS, "--out", out / "short")
        long = arca(*command, "--limit", WARM_UP_PHOTOS + options.photos, "--out", out / "long")
        photos = arca("inspect", out / "long", "--json").json()["splits"]["train"]["photos"] - WARM_UP_PHOTOS
        ours, name = photos / (long.seconds - short.seconds), f"extract-features {flags}".strip()
        yield f"{name}, photos/s", {"baseline": theirs, "arca": ours, "ratio": ours / theirs}
        first_photo = next(second for second, line in long.log if line.startswith("The features need"))
        yield f"{name}, start and memory", {"seconds_to_first_photo": first_photo, "peak_gb": long.peak_gb}


def fitting(options, scratch):
    """Of the paper's recipe, the first epoch goes with start-up. So does the last, whose val scores are in float32."""
    fit = "fit", options.cache, "--device", options.device
    paper = arca(*fit, "--out", scratch / "paper", "--recipe", "paper", "--epochs", EPOCHS)
    theirs = run(sys.executable, PLAIN_FIT, "--device", options.device).json()
    default = arca(*fit, "--out", scratch / "default")

    record = arca("inspect", scratch / "paper", "--json").json()
    training = median(epoch["expressions_per_second"] for epoch in record["metrics"][1:])
    yield "fit --recipe paper, phrases/s", {"baseline": theirs, "arca": training, "ratio": training / theirs}
    ends = [second for second, line in paper.log if re.search(r"epoch \d+/\d+  loss", line)][:-1]
    with_val = record["expressions"] * (len(ends) - 1) / (ends[-1] - ends[0])
    yield "the same, with val scores", {"baseline": theirs, "arca": with_val, "ratio": with_val / theirs}
    seconds = PAPER_EPOCHS * record["expressions"] / theirs
    yield "a default fit, seconds", {"baseline": seconds, "arca": default.seconds, "ratio": seconds / default.seconds}


if __name__ == "__main__":
    phases = {"extract": extraction, "fit": fitting}
    arguments = speed_parser(__doc__)
    arguments.add_argument("--phases", nargs="+", choices=phases, default=list(phases))
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument("--photos", type=int, default=250, help="how many arca extracts")
    arguments.add_argument("--plain-photos", type=int, default=48, help="how many of them the baseline does")
    arguments.add_argument("--also", action="append", default=[], help="flags to time too: --also='--preset fine'")
    arguments.add_argument("--avx2", action="store_true", help="keep both sides to AVX2, as on an older CPU")
    options = arguments.parse_args()
    if "fit" in options.phases:
        extract_for_timing(options)
    os.environ.update(AVX2_ALONE if options.avx2 else {})
    for phase in options.phases:
        rounds = {}
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as scratch:
                for name, figures in phases[phase](options, Path(scratch)):
                    for column, figure in figures.items():
                        rounds.setdefault(name, {}).setdefault(column, []).append(round(figure, 2))
        for name, columns in rounds.items():
            medians = {column: round(median(figures), 2) for column, figures in columns.items()}
            print(json.dumps({"figure": name, **medians, "rounds": columns}), flush=True)
