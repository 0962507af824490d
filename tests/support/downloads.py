"""Miniatures of the published data sets, in their layouts."""

import json
import pickle

from PIL import Image

from project import noise_photo

BOX, SIZE = [10.0, 20.0, 30.0, 40.0], (96, 64)


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_refer(folder, schemes):
    """`schemes` maps each scheme to its splits, and those to COCO ids. A photo has one object, with two sentences."""
    ids = sorted({number for splits in schemes.values() for numbers in splits.values() for number in numbers})
    images = [{"id": n, "file_name": f"COCO_train2014_{n:012}.jpg", "width": SIZE[0], "height": SIZE[1]} for n in ids]
    annotations = [{"id": 500 + number, "image_id": number, "bbox": BOX} for number in ids]
    write_json(folder / "instances.json", {"images": images, "annotations": annotations})
    sentences = [{"raw": "LEFT DOG!", "sent": "left dog"}, {"raw": "a cup", "sent": "a cup"}]
    for scheme, splits in schemes.items():
        refs = [
            {"ann_id": 500 + n, "image_id": n, "split": split, "sentences": sentences, "file_name": f"{n}_16.jpg"}
            for split, numbers in splits.items()
            for n in numbers
        ]
        (folder / f"refs({scheme}).p").write_bytes(pickle.dumps(refs, 0))
    return folder


def write_coco_photos(folder, ids):
    folder.mkdir(parents=True)
    for number in ids:
        noise_photo(number, SIZE).save(folder / f"COCO_train2014_{number:012}.jpg")


def write_referit(folder, photos):
    """Berkeley's layout, for a folder of photos called 0.png to 5.png, of which it makes JPEGs."""
    folder.mkdir()
    for number in range(6):
        Image.open(photos / f"{number}.png").save(photos / f"{number}.jpg")
    for split, numbers in {"train": range(4), "val": [4], "test": [5]}.items():
        queries = {f"{number}_1": ["left dog", "sky"] for number in numbers}
        (folder / f"referit_query_{split}.json").write_text(json.dumps(queries))
    (folder / "referit_bbox.json").write_text(json.dumps({f"{number}_1": [5, 6, 44, 35] for number in range(6)}))
    return folder
