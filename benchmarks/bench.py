"""Times every command on small and large inputs, and then the same work as a call from Python. Prints tables."""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from arca.extract.photos.finding import list_photos
from commands import arca, first_steps, run
from data import extract_for_timing, speed_parser

MODULES = {"extract-features": "arca.extract", "fit": "arca.train"}
POSITIONAL = ("annotations", "path", "run", "runs", "cache", "photo", "phrases")
CALL = """
import importlib, json, sys, time
function, options = getattr(importlib.import_module(sys.argv[1]), sys.argv[2]), json.loads(sys.argv[3])
started = time.perf_counter()
function(**options)
print(time.perf_counter() - started)
"""
TEN_TIMES = "Ten times that"
FORMATS = {
    "JSON Lines": "own.jsonl",
    "CSV": "own.csv",
    "refer": "refcoco",
    "RefCLIP": "refcoco.json",
    "TransVG": "unc_train.pth",
    "MiniGPT-v2": "refcoco_val.json",
    "ReferIt": "referit",
    "MDETR": "finetune_refcoco_train.json",
    "parquet": "refcoco.parquet",
}


def extractions(images, large, out):
    """Each input's description, and the function's arguments."""
    few, crowd = {"images": images, "limit": 24}, {"annotations": large / "crowd.jsonl"}
    paper = {"preset": "paper", "detector_weights": large / "yolov3_coco.pth", "words": "minilm", "spans": "rules"}
    paper |= {"experts": ["dinov2-base", large / "depth-anything"], "limit": 12}
    for name, arguments in {
        "24 photos": few | {"out": out / "hdf5"},
        "24 photos, `--store zarr`": few | {"out": out / "zarr", "store": "zarr"},
        "24 photos, `--preset fine`": few | {"out": out / "fine", "preset": "fine"},
        "24 photos, `--preset plaed`": few | {"out": out / "grids", "preset": "plaed"},
        "12 photos, `--preset paper`": few | paper | {"out": out / "paper"},
        "12 photos of 12 megapixels": {"images": large / "phone", "out": out / "phone"},
        "One photo with 5,000 phrases": crowd | {"images": images, "out": out / "crowd"},
    }.items():
        yield name, arguments
        yield "The same again", arguments
    for name, annotations, suffix in [
        ("RefCOCO's download", "refcoco", ""),
        ("RefCOCO's size, JSON Lines", "own.jsonl", ""),
        (TEN_TIMES, "own-x10.jsonl", "-x10"),
    ]:
        cache = shutil.copytree(large / f"cache{suffix}", out / annotations, copy_function=_link_shards)
        arguments = {"annotations": large / annotations, "images": large / f"photos{suffix}", "out": cache}
        yield f"{name}; features already there", arguments
        yield f"{name}, again", arguments


def _link_shards(source, target):
    (os.link if Path(source).parent.name == "shards" else shutil.copy)(source, target)


def cases(options, out):
    """Each command, a description of its input, and its function's arguments. Later ones use earlier ones' output."""
    images, large, cache, fitted = options.images, options.work, options.cache, out / "run"
    for name, arguments in extractions(images, large, out):
        yield "extract-features", name, arguments
    yield "fit", "The sample", {"cache": cache, "out": fitted}
    for recipe, name, source, more in [
        ("paper", "The sample", cache, {}),
        ("plaed", "Grids of its size", large / "grids", {}),
        ("plaed-paper", "12 photos", large / "few-grids", {"images": images, "config": out / "small.toml"}),
    ]:
        (out / "small.toml").write_text("batch_size = 2")
        arguments = {"cache": source, "out": out / f"{recipe}-run", "recipe": recipe, "epochs": 1, **more}
        yield "fit", f"{name}, one epoch of `--recipe {recipe}`", arguments
    yield (
        "sweep",
        "The sample, 4 trials of one epoch",
        {"cache": cache, "out": out / "sweep", "seeds": 4, "epochs": 1},
    )
    sizes = {"The sample": cache, "RefCOCO's size": large / "cache", TEN_TIMES: large / "cache-x10"}
    for name, source in sizes.items():
        yield "score-splits", name, {"run": fitted, "cache": source}
    yield "label", "One photo with 5,000 phrases", {"run": fitted, "cache": out / "crowd", "out": out / "labels.jsonl"}
    for name, source in sizes.items():
        yield "label", name, {"run": fitted, "cache": source, "out": out / "labels.jsonl"}
    for name, folder in [("A small photo", images), ("12 megapixels", large / "phone")]:
        yield "predict", name, {"run": fitted, "photo": folder / list_photos(folder)[0], "phrases": "man on the left"}
    page = {"runs": fitted, "out": out / "report.html"}
    yield "report", "The sample", page | {"images": images}
    yield "report", "RefCOCO's download", page | {"cache": out / "refcoco", "images": large / "photos"}
    for name, source in sizes.items():
        yield "inspect", name, {"path": source}
    yield "inspect", "The sample's annotations", {"path": options.annotations}
    for name, file in FORMATS.items():
        yield "inspect", f"142,000 phrases as {name}", {"path": large / file}


def with_device(command, arguments, device):
    return arguments if command == "inspect" else arguments | {"device": device}


def as_command(command, arguments):
    words = [value if key in POSITIONAL else f"--{key.replace('_', '-')}={value}" for key, value in arguments.items()]
    experts = [f"--expert={name}" for name in arguments.get("experts", [])]
    return arca(command, *(word for word in words if not str(word).startswith("--experts=")), *experts)


def as_call(command, arguments):
    function = MODULES.get(command, "arca.evaluate"), command.replace("-", "_")
    return float(run(sys.executable, "-c", CALL, *function, json.dumps(arguments, default=str)).stdout)


def start_up(whole, call):
    """Until the first photo or step. A command that has neither starts up for as long as it outlasts the call."""
    bars = (second for second, line in whole.log if re.match(r"extract:|epoch \d+/\d+:", line))
    return next(bars, max(whole.seconds - call, 0))


def time_commands(options):
    print("| Command | Input | Seconds | Start-up | As a call | Peak GB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        both = (cases(options, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(2))
        for (command, name, given), (_, _, again) in zip(*both, strict=True):
            whole = as_command(command, with_device(command, given, options.device))
            split = "- | -"
            if TEN_TIMES not in name:  # where start-up is lost in the whole, and a second run takes minutes
                call = as_call(command, with_device(command, again, options.device))
                split = f"{start_up(whole, call):.1f} | {call:.1f}"
            print(f"| `{command}` | {name} | {whole.seconds:.1f} | {split} | {whole.peak_gb:.1f} |", flush=True)


def time_long_fits(options):
    print("\n| Recipe | Input | Phrases/s | Start-up | Peak GB |\n|---|---|---|---|---|")
    for recipe in ("default", "paper"):
        for name, cache in [("RefCOCO's size", "cache"), (TEN_TIMES, "cache-x10")]:
            fit = first_steps(options.work / cache, 10, f"--recipe={recipe}", f"--device={options.device}")
            figures = f"{fit['phrases_per_second']:.0f} | {fit['start_up']:.1f} | {fit['peak_gb']:.1f}"
            print(f"| `{recipe}` | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    options = speed_parser(__doc__).parse_args()
    extract_for_timing(options)
    options.work /= "large-inputs"
    # In a process of its own, as a child's peak memory starts from its parent's.
    sample = options.annotations, options.images, options.cache
    run(sys.executable, Path(__file__).with_name("large_inputs.py"), *sample, options.work)
    time_commands(options)
    time_long_fits(options)
