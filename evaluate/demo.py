"""The `demo` command's data: collages of scikit-image's public-domain and CC0 photos, with phrases."""

import json
import random
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps
from skimage import data

from arca.cache.files import digest, publish
from arca.cache.folders import DiskFolder
from arca.extract.annotations import read_annotations
from arca.extract.runtime.devices import pick_device
from arca.train.code_digest import code_digest
from arca.train.recipes import RECIPES

ABOUT = "about-arca-demo.txt"  # also marks the folder as ours
CREDITS = """The photos here are collages of these, which come with scikit-image:
astronaut: NASA, public domain. cat: Stefan van der Walt, CC0. coffee: Rachel Michetti, CC0.
camera: Lav Varshney, CC0. brick and gravel: CC0Textures, CC0.
The phrases and boxes are generated.
"""
WIDTH, HEIGHT, PLACES = 512, 256, ("left", "middle", "right")
PHOTOS = {"train": 160, "val": 40}
EPOCHS = 15  # of ten steps each; enough for four things
CAVEAT = """This score only shows that things work: the photos are collages of four pictures.
To train on your own photos and phrases, repeat the commands above with your paths."""


class Cutout(NamedTuple):
    """An object that is cut from one of scikit-image's photos, with the names that phrases give it."""

    photo: str  # in skimage.data
    crop_xyxy: tuple[int, int, int, int]
    names: tuple[str, ...]


CUTOUTS = [
    Cutout("chelsea", (30, 0, 400, 300), ("cat", "tabby cat", "kitten")),
    Cutout("coffee", (160, 10, 425, 320), ("cup", "coffee", "cup of coffee")),
    Cutout("astronaut", (15, 10, 370, 512), ("woman", "astronaut", "woman in orange")),
    Cutout("camera", (0, 55, 335, 512), ("man", "photographer", "man with a camera")),
]


def prepare_demo(folder: Path, device: str | None = None) -> list[list[str]]:
    """Compose the data set, and return the arguments of the commands to run on it."""
    on_device = ["--device", str(pick_device(device))] if device else []
    annotations, photos = compose_data(folder)
    rows = read_annotations([annotations])
    example = rows[-1].image
    phrases = [row.text for row in rows if row.image == example]
    # Named after the code, so that the demo runs again in the same folder after an upgrade.
    recipe = RECIPES["default"]
    version = digest([code_digest(recipe), recipe.model_dump_json()])
    cache, run = folder / "cache", folder / f"run-{version[:6]}"
    commands: list[list[object]] = [
        ["extract-features", annotations, "--images", photos, "--out", cache],
        ["fit", cache, "--out", run, "--epochs", EPOCHS],
        ["score-splits", run],
        ["predict", run, photos / example, *phrases, "--draw", folder / "prediction.jpg"],
        ["report", run, "--images", photos, "--out", folder / "report.html"],
    ]
    return [[*map(str, command), *on_device] for command in commands]


def compose_data(folder: Path) -> tuple[Path, Path]:
    """Write the annotation file and the folder of photos, and return their paths. Train rows have no box."""
    DiskFolder(folder).require_own(ABOUT, "a demo folder")
    annotations, photos = folder / "annotations.jsonl", folder / "photos"
    if annotations.exists():  # written last, and perhaps edited since
        return annotations, photos
    publish(folder / ABOUT, CREDITS)
    rng = random.Random(0)
    pictures = {cutout: _photo(cutout.photo).crop(cutout.crop_xyxy) for cutout in CUTOUTS}
    backgrounds = [_photo("brick"), _photo("gravel")]
    rows = []
    for split, count in PHOTOS.items():
        for number in range(count):
            name = f"{split}-{number:03}.jpg"
            photo = ImageOps.fit(rng.choice(backgrounds), (WIDTH, HEIGHT), centering=(0.5, rng.random()))
            for cutout, place in zip(rng.sample(CUTOUTS, 2), rng.sample(PLACES, 2), strict=True):
                bbox = _paste(pictures[cutout], photo, place, rng)
                row = {"image": name, "text": _phrase(cutout, place, rng), "split": split, "dataset": "demo"}
                rows.append(row if split == "train" else row | {"bbox": bbox})
            photo.save(encoded := BytesIO(), "JPEG", quality=92)
            publish(photos / name, encoded.getvalue())
    return publish(annotations, "".join(json.dumps(row) + "\n" for row in rows)), photos


def _photo(name: str) -> Image.Image:
    return Image.fromarray(getattr(data, name)()).convert("RGB")


def _paste(cutout: Image.Image, photo: Image.Image, place: str, rng: random.Random) -> list[int]:
    """Paste a cutout at random within a third of the photo, and return its box as x, y, width, height."""
    column = WIDTH // len(PLACES)
    scale = rng.uniform(0.75, 1)
    cutout = ImageOps.contain(cutout, (round(column * scale), round(HEIGHT * scale)))
    x = PLACES.index(place) * column + rng.randint(0, column - cutout.width)
    y = rng.randint(0, HEIGHT - cutout.height)
    photo.paste(cutout, (x, y))
    return [x, y, *cutout.size]


def _phrase(cutout: Cutout, place: str, rng: random.Random) -> str:
    name = rng.choice(cutout.names)
    where = "in the middle" if place == "middle" else f"on the {place}"
    return rng.choice([f"the {name}", f"{place} {name}", f"the {name} {where}"])
