"""Photos of made-up things that COCO lacks, and their example boxes as annotation tools export them."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"blue nut": (30, 60, 220), "red washer": (220, 40, 30)}
WIDTH, HEIGHT, SIDE, CELL = 224, 168, 36, 56


class Thing(NamedTuple):
    image: str
    name: str
    bbox: tuple[int, int, int, int]


def draw_photo(folder, number, count=4):
    """Draw things of each class in turn, each in a cell of its own, and return them."""
    random = np.random.default_rng(number)
    photo = Image.fromarray(random.integers(120, 140, (HEIGHT, WIDTH, 3), np.uint8))
    things = []
    for place, cell in enumerate(random.permutation(12)[:count].tolist()):
        x, y = (CELL * np.array([cell % 4, cell // 4]) + random.integers(6, 15, 2)).tolist()
        name = list(COLOURS)[place % 2]
        ImageDraw.Draw(photo).rectangle([x, y, x + SIDE - 1, y + SIDE - 1], COLOURS[name])
        things.append(Thing(f"part {number}.png", name, (x, y, SIDE, SIDE)))
    folder.mkdir(exist_ok=True)
    photo.save(folder / f"part {number}.png")
    return things


def draw_examples(folder, photos=5):
    """Return one thing of each class from each photo. The others are left unmarked."""
    return [thing for number in range(photos) for thing in draw_photo(folder, number)[:2]]


def write_rows(path, things):
    rows = ({"image": each.image, "text": each.name, "bbox": each.bbox} for each in things)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_coco(path, things, rename=str, first_id=1, scale=1, more_categories=()):
    photos, names = sorted({each.image for each in things}), sorted({each.name for each in things}, reverse=True)
    size = {"width": WIDTH * scale, "height": HEIGHT * scale}
    content = {
        "images": [{"id": n, "file_name": rename(name), **size} for n, name in enumerate(photos, first_id)],
        "categories": [
            *more_categories,
            *({"id": n, "name": name, "supercategory": "parts"} for n, name in enumerate(names, first_id)),
        ],
        "annotations": [
            {
                "image_id": first_id + photos.index(each.image),
                "category_id": first_id + names.index(each.name),
                "bbox": [scale * value for value in each.bbox],
                "iscrowd": "0" if first_id == 0 else 0,
            }
            for each in things
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_yolo(folder, things, rename=str, as_polygons=False):
    folder.mkdir(parents=True, exist_ok=True)
    for each in things:
        x, y, w, h = np.divide(each.bbox, [WIDTH, HEIGHT] * 2)
        values = [x, y + h / 2, x + w, y, x + w / 2, y + h] if as_polygons else [x + w / 2, y + h / 2, w, h]
        with (folder / rename(each.image)).with_suffix(".txt").open("a") as file:
            print(list(COLOURS).index(each.name), *(f"{value:.6f}" for value in values), file=file)
    return folder


def write_voc(folder, things, rename=str, size=(WIDTH, HEIGHT)):
    folder.mkdir(parents=True, exist_ok=True)
    for image in {each.image for each in things}:
        objects = [
            f"<object><name>{name}</name><difficult>0</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + w}.0</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for own_image, name, (x, y, w, h) in things
            if own_image == image
        ]
        sizes = "<size><width>{}</width><height>{}</height></size>".format(*size)
        text = f"<annotation><filename>{rename(image)}</filename>{sizes}{''.join(objects)}</annotation>"
        (folder / image).with_suffix(".xml").write_text(text)
    return folder
