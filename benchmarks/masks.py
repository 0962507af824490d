"""A run's mask IoU, and the time that `--masks` adds for each photo. The annotations need outlines in a val split."""

import json
from pathlib import Path

from commands import arca
from data import extract, parser

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("run", type=Path, help="a run on the default preset")
    options = arguments.parse_args()
    extract(options)
    command = "score-splits", options.run, options.cache, "--split=val", "--json", "--device", options.device
    boxes, masks = arca(*command), arca(*command, "--masks", "--images", options.images)
    scores = masks.json()["splits"]["val"]
    figures = {key: value for key, value in scores.items() if key.startswith("mask_") or key in ("accuracy", "photos")}
    # This includes loading the segmenter.
    print(json.dumps(figures | {"more_seconds_a_photo": round((masks.seconds - boxes.seconds) / scores["photos"], 3)}))
