"""An ONNX export in a fresh environment: its size, its cold start, and how often it picks `predict`'s box on val."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from operator import itemgetter
from pathlib import Path
from statistics import median

import numpy as np

from arca import evaluate
from arca.cache.boxes import IOU_THRESHOLD, overlaps, xywh_to_xyxy
from commands import arca, run
from data import extract, parser, rows_of

STARTS, SAME_BOX = 5, 0.8
# This runs in the export's environment, with the export's folder and a file of each photo's phrases as its arguments.
ANSWER_ALL = """
import json, sys, time
sys.path.insert(0, sys.argv[1])
from predict import Grounder
grounder, phrases, started = Grounder(), json.load(open(sys.argv[2])), time.perf_counter()
answers = [found.to_json() for photo, texts in phrases.items() for found in grounder(photo, texts)]
print(json.dumps({"answers": answers, "photo_ms": 1000 * (time.perf_counter() - started) / len(phrases)}))
"""


def fresh_python(export, folder):
    """Make an environment that has only the export's requirements."""
    run(sys.executable, "-m", "venv", folder)
    python = folder / "bin" / "python"
    run(python, "-m", "pip", "install", "--quiet", "--requirement", export / "requirements.txt")
    assert subprocess.run([python, "-I", "-c", "import torch"], capture_output=True).returncode
    return python


def share_overlapping(ours, theirs, least_iou):
    ours_xyxy, theirs_xyxy = (xywh_to_xyxy(np.array([each["bbox"] for each in side])) for side in (ours, theirs))
    return 100 * np.mean(overlaps(ours_xyxy, theirs_xyxy) > least_iou)


def agreement(ours, theirs, rows):
    pairs = list(zip(ours, theirs, strict=True))
    return {
        "phrases": len(pairs),
        "same_box": share_overlapping(ours, theirs, SAME_BOX),
        "accuracy": share_overlapping(ours, rows, IOU_THRESHOLD),
        "accuracy_of_predict": share_overlapping(theirs, rows, IOU_THRESHOLD),
        "as_many_matches": 100 * np.mean([len(one["matches"]) == len(other["matches"]) for one, other in pairs]),
        "score_difference": np.mean([abs(one["score"] - other["score"]) for one, other in pairs]),
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("run", help="a run that was fitted with that cache's settings")
    options = arguments.parse_args()
    extract(options)
    rows, phrases = sorted(rows_of(options.cache, "val"), key=itemgetter("image")), defaultdict(list)
    for row in rows:
        phrases[str(options.images / row["image"])].append(row["text"])
    with tempfile.TemporaryDirectory() as scratch:
        export, phrases_file = Path(scratch, "export"), Path(scratch, "phrases.json")
        exporting = arca("export", options.run, "--out", export, "--format", "onnx")
        megabytes = sum(file.stat().st_size for file in export.iterdir()) / 1e6
        python = fresh_python(export, Path(scratch, "venv"))
        photo, texts = next(iter(phrases.items()))
        starts = [run(python, "-I", export / "predict.py", photo, texts[0]) for _ in range(STARTS)]
        phrases_file.write_text(json.dumps(phrases))
        exported = run(python, "-I", "-c", ANSWER_ALL, export, phrases_file).json()
    # torch is loaded only now, as a process's peak memory starts from its parent's.
    grounder = evaluate.Grounder(options.run, device=options.device)
    predicted = [found.to_json() for photo, texts in phrases.items() for found in grounder(photo, texts)]
    figures = {
        **agreement(exported["answers"], predicted, rows),
        "megabytes": megabytes,
        "export_seconds": exporting.seconds,
        "cold_start_seconds": median(each.seconds for each in starts),
        "peak_megabytes": 1000 * max(each.peak_gb for each in starts),
        "photo_ms": exported["photo_ms"],
    }
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))
