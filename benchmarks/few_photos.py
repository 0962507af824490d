"""Compares fits from scratch with fits from the pretrained head, on a few train photos. Prints a table.

On the data that the head was fitted on, it has seen those photos. So the last column starts instead from a head that
is fitted on all train photos but the few.
"""

from pathlib import Path
from statistics import mean

from arca.cache import Cache
from arca.evaluate import score_splits
from arca.train import fit
from data import extract, parser

SEEDS = 3


def accuracy(run, options):
    return score_splits(run, options.cache, splits=["val"], device=options.device)["splits"]["val"]["accuracy"]


def fitted(name, options, start=None, **settings):
    return fit(options.cache, out=options.work / name, start_from=start, settings=settings, device=options.device)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("work", type=Path, help="a folder for the fits, which a rerun reuses")
    arguments.add_argument("--photos", type=int, nargs="+", default=[40])
    options = arguments.parse_args()
    extract(options)
    cache = Cache(options.cache)
    total = len(cache.photos_of(cache.select(["train"]))[0])
    # A smaller share is part of a larger one, so each `train_share` below lies within what is held out here.
    others = fitted("others", options, held_out_share=max(options.photos) / total)
    print("| Train photos | From scratch | From `pretrained` | From a head that has not seen them |\n|---|---|---|---|")
    print(f"| 0 | | {accuracy('pretrained', options):.1f} | {accuracy(others, options):.1f} |")
    starts = {"scratch": None, "pretrained": "pretrained", "others": others}
    for photos in options.photos:
        share, means = (photos - 0.5) / total, []
        for name, start in starts.items():
            runs = [fitted(f"{name}-{photos}-{n}", options, start, train_share=share, seed=n) for n in range(SEEDS)]
            means.append(mean(accuracy(run, options) for run in runs))
        print(f"| {photos} | {' | '.join(f'{each:.1f}' for each in means)} |", flush=True)
