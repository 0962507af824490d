"""`Grounder` on the val split: how often it picks `label`'s box, and how long a photo and a phrase take."""

import json
import tempfile
import time
from pathlib import Path
from statistics import mean, median, quantiles

from arca.evaluate import Grounder
from commands import arca
from data import extract, parser

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("run", type=Path, help="a run fitted on that cache")
    options = arguments.parse_args()
    extract(options)
    with tempfile.TemporaryDirectory() as scratch:
        arca("label", options.run, options.cache, "--split", "val", "--out", labels := Path(scratch, "labels.jsonl"))
        rows = sorted(map(json.loads, labels.read_text().splitlines()), key=lambda row: row["image"])
    grounder, same, photo_ms, phrase_ms, last = Grounder(options.run, device=options.device), [], [], [], None
    for row in rows:
        started = time.perf_counter()
        found = grounder(options.images / row["image"], row["text"])
        (phrase_ms if row["image"] == last else photo_ms).append(1000 * (time.perf_counter() - started))
        same.append(max(abs(ours - theirs) for ours, theirs in zip(found.bbox, row["bbox"], strict=True)) <= 1)
        last = row["image"]
    figures = {
        "same_box_within_a_pixel": 100 * mean(same),
        "photo_ms": median(photo_ms),
        "further_phrase_ms": median(phrase_ms),
        "further_phrase_ms_p99": quantiles(phrase_ms, n=100)[-1],
    }
    print(json.dumps({name: round(value, 1) for name, value in figures.items()}))
