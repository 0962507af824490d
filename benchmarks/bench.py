"""Times every command on small and large inputs, and then the same work as a call from Python. Prints a table."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from commands import arca, extract_refcoco_mini, parser, run

MODULES = {"extract-features": "arca.extract", "fit": "arca.train"}
POSITIONAL = ("annotations", "path", "run", "runs", "cache", "photo", "phrases")
CALL = """
import importlib, json, sys, time
function, options = getattr(importlib.import_module(sys.argv[1]), sys.argv[2]), json.loads(sys.argv[3])
started = time.perf_counter()
function(**options)
print(time.perf_counter() - started)
"""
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


def cases(options, out):
    """Each command, a description of its input, and its function's arguments. Later ones use earlier ones' output."""
    mini, large, cache, fitted = options.material / "refcoco-mini", options.work, options.cache, out / "run"
    few, phone = {"images": mini / "unseen", "limit": 24}, min((large / "phone").iterdir())
    refer = {"annotations": large / "refcoco", "images": large / "photos", "out": out / "refer"}
    crowd = {"annotations": large / "crowd.jsonl", "images": mini / "unseen", "out": out / "crowd"}
    shutil.copytree(large / "cache", out / "refer")
    yield "extract-features", "24 photos", few | {"out": out / "hdf5"}
    yield "extract-features", "The same again", few | {"out": out / "hdf5"}
    yield "extract-features", "24 photos, `--store zarr`", few | {"out": out / "zarr", "store": "zarr"}
    yield "extract-features", "24 photos, `--preset plaed`", few | {"out": out / "grids", "preset": "plaed"}
    yield "extract-features", "12 photos of 12 megapixels", {"images": large / "phone", "out": out / "phone"}
    yield "extract-features", "One photo with 5,000 phrases", crowd
    yield "extract-features", "RefCOCO's size, as its download; features already there", refer
    yield "extract-features", "The same again", refer
    yield "fit", "refcoco-mini", {"cache": cache, "out": fitted}
    yield "fit", "`--recipe paper`, one epoch", {"cache": cache, "out": out / "paper", "recipe": "paper", "epochs": 1}
    if options.grids:
        yield (
            "fit",
            "`--recipe plaed`, one epoch",
            {"cache": options.grids, "out": out / "p", "recipe": "plaed", "epochs": 1},
        )
    yield "sweep", "4 trials of one epoch", {"cache": cache, "out": out / "sweep", "seeds": 4, "epochs": 1}
    for name, source in [
        ("refcoco-mini", cache),
        ("RefCOCO's size", large / "cache"),
        ("Ten times that", large / "cache-x10"),
    ]:
        yield "score-splits", name, {"run": fitted, "cache": source}
        yield "inspect", name, {"path": source}
    yield "label", "One photo with 5,000 phrases", {"run": fitted, "cache": out / "crowd", "out": out / "crowd.jsonl"}
    yield "label", "All rows of RefCOCO's size", {"run": fitted, "cache": large / "cache", "out": out / "all.jsonl"}
    yield "predict", "12 megapixels", {"run": fitted, "photo": phone, "phrases": "man on the left"}
    yield "report", "refcoco-mini", {"runs": fitted, "images": mini / "photos", "out": out / "report.html"}
    for name, file in FORMATS.items():
        yield "inspect", f"142,000 phrases as {name}", {"path": large / file}


def with_device(command, arguments, device):
    return arguments if command == "inspect" else arguments | {"device": device}


def as_command(command, arguments):
    return arca(command, *(value if key in POSITIONAL else f"--{key}={value}" for key, value in arguments.items()))


def as_call(command, arguments):
    function = MODULES.get(command, "arca.evaluate"), command.replace("-", "_")
    return float(run(sys.executable, "-c", CALL, *function, json.dumps(arguments, default=str)).stdout)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("work", type=Path, help="a folder for the large inputs, 6 GB, which a rerun reuses")
    arguments.add_argument("--grids", type=Path, help="refcoco-mini's cache with --preset plaed")
    options = arguments.parse_args()
    options.work /= "large-inputs"
    extract_refcoco_mini(options)
    # In a process of its own, as a child's peak memory starts from its parent's.
    run(sys.executable, Path(__file__).with_name("large_inputs.py"), options.material, options.cache, options.work)
    print("| Command | Input | Seconds | As a call | Peak GB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        for (command, name, given), (_, _, again) in zip(
            *(cases(options, Path(out)) for out in (first, second)), strict=True
        ):
            whole = as_command(command, with_device(command, given, options.device))
            call = as_call(command, with_device(command, again, options.device))
            print(f"| `{command}` | {name} | {whole.seconds:.1f} | {call:.1f} | {whole.peak_gb:.1f} |", flush=True)
