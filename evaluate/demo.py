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
EPOCHS = 30  # of five steps each; enough for four things
CAVEAT = """This score only shows that things work: the photos are collages of four pictures.
To train on your own photos and phrases, repeat the commands above with your paths."""


class Cutout(NamedTuple):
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
    version = digest([code_digest(recipe := RECIPES["default"]), recipe.model_dump_json()])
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
    chance = random.Random(0)
    cutouts = {thing: _photo(thing.photo).crop(thing.crop_xyxy) for thing in CUTOUTS}
    backgrounds = [_photo("brick"), _photo("gravel")]
    rows = []
    for split, count in PHOTOS.items():
        for number in range(count):
            name = f"{split}-{number:03}.jpg"
            photo = ImageOps.fit(chance.choice(backgrounds), (WIDTH, HEIGHT), centering=(0.5, chance.random()))
            for thing, place in zip(chance.sample(CUTOUTS, 2), chance.sample(PLACES, 2), strict=True):
                bbox = _paste(cutouts[thing], photo, place, chance)
                row = {"image": name, "text": _phrase(thing, place, chance), "split": split, "dataset": "demo"}
                rows.append(row if split == "train" else row | {"bbox": bbox})
            photo.save(encoded := BytesIO(), "JPEG", quality=92)
            publish(photos / name, encoded.getvalue())
    return publish(annotations, "".join(json.dumps(row) + "\n" for row in rows)), photos


def _photo(name: str) -> Image.Image:
    return Image.fromarray(getattr(data, name)()).convert("RGB")


def _paste(cutout: Image.Image, photo: Image.Image, place: str, chance: random.Random) -> list[int]:
    column, scale = WIDTH // len(PLACES), chance.uniform(0.75, 1)
    cutout = ImageOps.contain(cutout, (round(column * scale), round(HEIGHT * scale)))
    x = PLACES.index(place) * column + chance.randint(0, column - cutout.width)
    y = chance.randint(0, HEIGHT - cutout.height)
    photo.paste(cutout, (x, y))
    return [x, y, *cutout.size]


def _phrase(thing: Cutout, place: str, chance: random.Random) -> str:
    name, where = chance.choice(thing.names), "in the middle" if place == "middle" else f"on the {place}"
    return chance.choice([f"the {name}", f"{place} {name}", f"the {name} {where}"])
