"""How fast `label` goes through a folder with three phrases, against `extract-features` on the same photos."""

import argparse
import json
import re
import tempfile
from pathlib import Path
from statistics import median

from arca.extract.photos.finding import list_photos
from commands import arca

PHRASES = ["every person", "the dog on the left", "all the red cars"]
WARM_UP_PHOTOS = 4


def link_photos(source, names, folder):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(source.resolve() / name)
    return folder


def rates(finished, photos):
    """Photos a second from the command's start to its end, and as it logs them for the time after loading."""
    logged = re.search(r"([\d.]+) photos/s", "\n".join(line for _, line in finished.log))
    return {"whole_command": photos / finished.seconds, "once_loaded": float(logged[1]), "peak_gb": finished.peak_gb}


def measure(options, names):
    with tempfile.TemporaryDirectory() as scratch:
        where = "--images", link_photos(options.images, names, Path(scratch, "photos")), "--device", options.device
        extraction = arca("extract-features", *where, "--out", Path(scratch, "cache"))
        labelling = arca("label", options.run, *where, "--phrase", *PHRASES, "--out", Path(scratch, "labels.jsonl"))
    return {"extract": rates(extraction, len(names)), "label": rates(labelling, len(names))}


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run", type=Path, help="a run on the default preset")
    arguments.add_argument("images", type=Path, help="any folder of photos")
    arguments.add_argument("--limit", type=int, default=1000, help="take only this many photos")
    arguments.add_argument("--repeats", type=int, default=3, help="the two commands alternate, and medians are given")
    arguments.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = arguments.parse_args()
    names = list_photos(options.images)[: options.limit]
    measure(options, names[:WARM_UP_PHOTOS])  # which converts and compiles the models, if that was never done
    rounds = [measure(options, names) for _ in range(options.repeats)]
    figures = {
        command: {key: round(median(each[command][key] for each in rounds), 2) for key in rounds[0][command]}
        for command in ("extract", "label")
    }
    shares = {
        key: round(100 * figures["label"][key] / figures["extract"][key]) for key in ("whole_command", "once_loaded")
    }
    print(json.dumps({"photos": len(names), **figures, "label_in_percent_of_extract": shares}))
