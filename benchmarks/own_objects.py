"""The accuracy and the speed of detectors that are learned from examples, through the real commands.

python benchmarks/own_objects.py WORK SET...

Each SET is a folder with `photos/`, `examples.jsonl` and `annotations.jsonl`, whose val rows have boxes. Caches and
runs go to WORK, and any that are there are used again. So speed is shown only for a cache that is new.
"""

import re
from pathlib import Path

import click

from arca.cache import Cache
from commands import arca, without_phrases


def seconds_a_photo(log):
    """Return the seconds that learning took, and those of each photo after it, as extraction logged them."""
    text = "\n".join(line for _, line in log)
    learned, computed = re.search(r"example boxes in (\d+) s", text), re.search(r"([\d.]+) photos/s\)", text)
    return learned[1] if learned else "", f"{1 / float(computed[1]):.2f}" if computed else ""


def measure(folder, work, recipe):
    cache, photos = work / folder.name, folder / "photos"
    inputs = folder / "annotations.jsonl", "--examples", folder / "examples.jsonl", "--images", photos
    extraction = arca("extract-features", *inputs, "--out", cache)
    accuracies = []
    for source in cache, without_phrases(Cache(cache), photos, work / f"{folder.name}-alone"):
        run = work / f"{folder.name}-{recipe}-run-{'with-phrases' if source == cache else 'alone'}"
        arca("fit", source, "--out", run, "--recipe", recipe)
        scores = arca("score-splits", run, cache, "--split", "val", "--json").json()
        accuracies.append(f"{scores['splits']['val']['accuracy']:.1f}")
    detector, recall = Cache(cache).settings.detector, f"{scores['splits']['val']['recall_at_k']:.1f}"
    sizes = len(detector.classes), detector.size, detector.top_k
    return [folder.name, *sizes, recall, *accuracies, *seconds_a_photo(extraction.log)]


@click.command(help=__doc__)
@click.argument("work", type=Path)
@click.argument("sets", nargs=-1, required=True, type=Path)
@click.option("--recipe", default="default")
def main(work, sets, recipe):
    print("| Set | Classes | Size | K | recall@K | With phrases | From photos alone | Learning, s | A photo, s |")
    print("|---" * 9 + "|")
    for folder in sets:
        print("|", " | ".join(map(str, measure(folder, work, recipe))), "|", flush=True)


if __name__ == "__main__":
    main()
