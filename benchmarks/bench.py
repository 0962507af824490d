"""Times every command on small and large inputs, and then the same work as a call from Python. Prints tables."""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from arca.extract.photos.finding import list_photos
from commands import arca, first_steps, run
from data import extract_for_timing, speed_parser
from labelling import PHRASES, link_photos
from serving import megabytes, started_server

MODULES = {"extract-features": "arca.extract", "fit": "arca.train"}
POSITIONAL = ("annotations", "path", "run", "runs", "cache", "photo")
FLAGS = {"experts": "expert", "phrases": "phrase", "file_format": "format", "start_from": "from"}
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
        "24 photos, `--examples`": few | {"out": out / "own", "examples": large / "examples.jsonl"},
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
        if not (large / f"cache{suffix}").exists():
            continue
        cache = shutil.copytree(large / f"cache{suffix}", out / annotations, copy_function=_link_shards)
        arguments = {"annotations": large / annotations, "images": large / f"photos{suffix}", "out": cache}
        yield f"{name}; features already there", arguments
        yield f"{name}, again", arguments


def _link_shards(source, target):
    (os.link if Path(source).parent.name == "shards" else shutil.copy)(source, target)


def large_caches(large):
    caches = {"RefCOCO's size": large / "cache", TEN_TIMES: large / "cache-x10"}
    return {name: cache for name, cache in caches.items() if cache.exists()}


def cases(options, out):
    """Each command, a description of its input, and its function's arguments. Later ones use earlier ones' output."""
    images, large, cache, fitted = options.images, options.work, options.cache, out / "run"
    for name, arguments in extractions(images, large, out):
        yield "extract-features", name, arguments
    yield "fit", "The sample", {"cache": cache, "out": fitted}
    yield (
        "fit",
        "24 photos, `--from pretrained`",
        {"cache": out / "hdf5", "out": out / "few", "start_from": "pretrained"},
    )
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
    sizes = {"The sample": cache} | large_caches(large)
    for name, source in sizes.items():
        yield "score-splits", name, {"run": fitted, "cache": source}
    yield "label", "One photo with 5,000 phrases", {"run": fitted, "cache": out / "crowd", "out": out / "labels.jsonl"}
    for name, source in sizes.items():
        yield "label", name, {"run": fitted, "cache": source, "out": out / "labels.jsonl"}
    few = link_photos(images, list_photos(images)[:24], out / "photos")
    for name, folder, more in [
        ("24 photos", few, {"out": out / "folder.jsonl"}),
        ("24 photos, `--masks --format yolo`", few, {"out": out / "yolo", "masks": True, "file_format": "yolo"}),
        ("12 photos of 12 megapixels", large / "phone", {"out": out / "phone.jsonl"}),
    ]:
        yield "label", f"A folder of {name}", {"run": fitted, "images": folder, "phrases": PHRASES, **more}
    for name, folder in [("A small photo", images), ("12 megapixels", large / "phone")]:
        question = {"run": fitted, "photo": folder / list_photos(folder)[0], "phrases": ["person on the left"]}
        yield "predict", name, question
        yield "predict", f"{name}, `--masks`", question | {"masks": True}
    for kind in ("run", "onnx"):
        yield "export", f"`--format {kind}`", {"run": fitted, "out": out / f"exported-{kind}", "file_format": kind}
    page = {"runs": fitted, "out": out / "report.html"}
    yield "report", "The sample", page | {"images": images}
    yield "report", "RefCOCO's download", page | {"cache": out / "refcoco", "images": large / "photos"}
    for name, source in sizes.items():
        yield "inspect", name, {"path": source}
    yield "inspect", "The sample's annotations", {"path": options.annotations}
    for name, file in FORMATS.items():
        yield "inspect", f"142,000 phrases as {name}", {"path": large / file}


def with_device(command, arguments, device):
    return arguments if command in ("inspect", "export") else arguments | {"device": device}


def as_command(command, arguments):
    words = []
    for key, value in arguments.items():
        flag, values = f"--{FLAGS.get(key, key).replace('_', '-')}", value if isinstance(value, list) else [value]
        if key in POSITIONAL or (command, key) == ("predict", "phrases"):
            words += values
        else:
            words += [flag if each is True else f"{flag}={each}" for each in values]
    return arca(command, *words)


def as_call(command, arguments):
    function = MODULES.get(command, "arca.evaluate"), command.replace("-", "_")
    return float(run(sys.executable, "-c", CALL, *function, json.dumps(arguments, default=str)).stdout)


def start_up(whole, call):
    """Until the first photo or step. A command that has neither starts up for as long as it outlasts the call."""
    bars = (second for second, line in whole.log if re.match(r"extract:|label:|epoch \d+/\d+:", line))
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


def time_server(options):
    """Until it is ready. `serving.py` times its answers."""
    started = time.perf_counter()
    with started_server(SimpleNamespace(run="pretrained", device=options.device)) as (pid, _):
        print(f"| `serve` | | - | {time.perf_counter() - started:.1f} | - | {megabytes(pid, 'VmHWM') / 1000:.1f} |")


def time_long_fits(options):
    print("\n| Recipe | Input | Phrases/s | Start-up | Peak GB |\n|---|---|---|---|---|")
    for recipe in ("default", "paper"):
        for name, cache in large_caches(options.work).items():
            fit = first_steps(cache, 10, f"--recipe={recipe}", f"--device={options.device}")
            figures = f"{fit['phrases_per_second']:.0f} | {fit['start_up']:.1f} | {fit['peak_gb']:.1f}"
            print(f"| `{recipe}` | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    arguments = speed_parser(__doc__)
    arguments.add_argument("--ten-times", action="store_true", help="also take inputs of ten times RefCOCO's size")
    options = arguments.parse_args()
    extract_for_timing(options)
    options.work /= "large-inputs-x10" if options.ten_times else "large-inputs"
    # In a process of its own, as a child's peak memory starts from its parent's.
    sample = options.annotations, options.images, options.cache
    run(
        sys.executable,
        Path(__file__).with_name("large_inputs.py"),
        *sample,
        options.work,
        *["--ten-times"] * options.ten_times,
    )
    time_commands(options)
    time_server(options)
    time_long_fits(options)
