"""A run's val accuracy on features from the integer kernels, and from the floats that other devices multiply."""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

from arca.evaluate import score_splits
from arca.extract import extract_features, int8
from commands import extract_refcoco_mini, parser

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("runs", nargs="+", type=Path, help="runs fitted on that cache")
    options = arguments.parse_args()
    extract_refcoco_mini(options)
    data = options.material / "refcoco-mini"
    rows = [row for row in (data / "annotations.jsonl").read_text().splitlines() if json.loads(row)["split"] == "val"]
    with tempfile.TemporaryDirectory() as scratch, patch.object(int8, "has_kernels", return_value=False):
        (val := Path(scratch, "val.jsonl")).write_text("\n".join(rows))
        floats = extract_features(val, images=data / "photos", out=Path(scratch, "cache"), device=options.device)
        for name, cache in {"integers": options.cache, "floats": floats}.items():
            scores = [score_splits(run, cache, device=options.device)["splits"]["val"] for run in options.runs]
            print(json.dumps({name: [each["accuracy"] for each in scores], "recall_at_k": scores[0]["recall_at_k"]}))
