"""Each recipe's val accuracy over several seeds, with the time and memory of a whole fit."""

import json
import tempfile
from statistics import mean

from commands import arca
from data import extract, parser

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--recipes", nargs="+", default=["default", "paper"])
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--preset", default="default")
    options = arguments.parse_args()
    extract(options, "--preset", options.preset)
    for recipe in options.recipes:
        fits, scores = [], []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as run:
                device = "--device", options.device
                fits.append(arca("fit", options.cache, "--out", run, "--recipe", recipe, "--seed", seed, *device))
                scores.append(arca("score-splits", run, "--json", *device).json()["splits"]["val"])
        by_dataset = {
            name: round(mean(score["by_dataset"][name]["accuracy"] for score in scores), 1)
            for name in scores[0]["by_dataset"]
        }
        figures = {
            "recipe": recipe,
            "accuracy": round(mean(score["accuracy"] for score in scores), 1),
            "by_seed": [score["accuracy"] for score in scores],
            "by_dataset": by_dataset,
            "recall_at_k": scores[0]["recall_at_k"],
            "seconds": round(mean(fit.seconds for fit in fits)),
            "peak_gb": round(max(fit.peak_gb for fit in fits), 2),
        }
        print(json.dumps(figures), flush=True)
