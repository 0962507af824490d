"""The data that a benchmark runs on, as named on its command line."""

import argparse
import json
from pathlib import Path

import numpy as np

from arca.cache import Cache
from arca.cache.boxes import xyxy_to_xywh
from arca.extract.photos.finding import list_photos
from commands import arca

ANNOTATIONS_HELP = "a file that extract-features reads, such as RefCOCO's 'refs(unc).p'"
TIMED_PHOTOS = 2000
# Stand-in phrases are the first words of this one. On average they are as long as those of the RefCOCO sets together.
STAND_IN, MEAN_WORDS = "the man on the left in a red shirt who is holding a small dog", 5


def parser(description):
    """For a benchmark that needs real phrases and boxes."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("annotations", type=Path, help=ANNOTATIONS_HELP)
    arguments.add_argument("images", type=Path, help="the folder of its photos")
    arguments.add_argument("cache", type=Path, help="their cache; made if it is not there")
    arguments.add_argument("--limit", type=int, help="take only this many photos")
    arguments.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    return arguments


def speed_parser(description):
    """For a benchmark that only measures time, and so makes do with any photos."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("images", type=Path, help="any folder of photos")
    arguments.add_argument("work", type=Path, help="a folder for caches and other inputs, which a rerun reuses")
    arguments.add_argument("--annotations", type=Path, help=f"{ANNOTATIONS_HELP}; by default, stand-in phrases")
    arguments.add_argument("--limit", type=int, default=TIMED_PHOTOS, help="the photos to fit on")
    arguments.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    return arguments


def extract(options, *flags):
    where = "--images", options.images, "--out", options.cache, "--device", options.device
    limit = [f"--limit={options.limit}"] if options.limit else []
    return arca("extract-features", options.annotations, *where, *limit, *flags)


def extract_for_timing(options):
    """Give a `speed_parser`'s options a cache, and annotations if they have none."""
    options.work.mkdir(parents=True, exist_ok=True)
    options.cache = options.work / "cache"
    if not options.annotations:
        names = list_photos(options.images)[: options.limit]
        options.annotations = write_rows(options.work / "stand-ins.jsonl", _stand_in_rows(names))
    extract(options)


def rows_of(cache_path, split):
    """A split's rows in the project's own format, whichever format they came in."""
    cache = Cache(cache_path)
    rows = cache.select([split])
    columns = cache.photos.names[rows.photos].tolist(), rows.texts.tolist(), xyxy_to_xywh(rows.boxes_xyxy).tolist()
    return [
        {"image": name, "text": text, "bbox": box, "split": split} for name, text, box in zip(*columns, strict=True)
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _stand_in_rows(names):
    """Every tenth photo is in val, whose rows need a box to be scored against."""
    random, words = np.random.default_rng(0), STAND_IN.split()
    for number, name in enumerate(names):
        for length in 1 + random.geometric(1 / (MEAN_WORDS - 1), size=2):
            split = "val" if number % 10 == 1 else "train"
            yield {"image": name, "text": " ".join(words[:length]), "bbox": [0, 0, 8, 8], "split": split}
