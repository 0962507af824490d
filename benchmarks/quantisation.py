"""Runs' val accuracy on features from the CPU's integers, and from the floats that PyTorch multiplies."""

import json
import os
import tempfile
from pathlib import Path

from commands import arca
from data import extract, parser, rows_of, write_rows

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("runs", nargs="+", type=Path, help="runs fitted on that cache")
    options = arguments.parse_args()
    extract(options)
    os.environ["ARCA_CPU_RUNTIME"] = "pytorch"
    with tempfile.TemporaryDirectory() as scratch:
        val, floats = write_rows(Path(scratch, "val.jsonl"), rows_of(options.cache, "val")), Path(scratch, "cache")
        arca("extract-features", val, "--images", options.images, "--out", floats, "--device", options.device)
        for name, cache in {"integers": options.cache, "floats": floats}.items():
            scores = [arca("score-splits", run, cache, "--json").json()["splits"]["val"] for run in options.runs]
            print(json.dumps({name: [each["accuracy"] for each in scores], "recall_at_k": scores[0]["recall_at_k"]}))
