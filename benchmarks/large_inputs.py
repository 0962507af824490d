"""Inputs of RefCOCO's size in each annotation format, and other large ones, made from a sample of real photos."""

import csv
import io
import json
import pickle
import shutil
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from PIL import Image

from arca.cache import Cache
from arca.cache.boxes import xyxy_to_xywh
from arca.extract import extract_features
from arca.extract.coco import coco_name
from arca.extract.photos.decoding import file_id
from arca.extract.photos.finding import list_photos
from data import write_rows
from synthetic import write_cache

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from tiny_models import save_refclip

PHOTOS, PHRASES, VAL_SHARE, SIZE, BOX = 20_000, 142_000, 0.076, (96, 64), [10.0, 20.0, 30.0, 40.0]
OTHER_OBJECTS = 54_000  # instances.json also lists those that no phrase is about


def prepare(annotations, images, template, folder, ten_times):
    if (folder / "ready").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("photos", "photos-x10", "phone", "refcoco", "referit"):
        (folder / name).mkdir(parents=True)
    real = list_photos(images)[:12]
    for number, name in enumerate(real):
        Image.open(images / name).convert("RGB").resize((4000, 3000)).save(folder / f"phone/{number}.jpg", quality=92)
    Image.open(images / real[0]).convert("RGB").resize(SIZE).save(small := io.BytesIO(), "JPEG")
    random, texts = np.random.default_rng(0), Cache(template).select(["train"]).texts.tolist()
    drawn = random.integers(len(texts), size=(10 * PHRASES, 2)).tolist()
    phrases = [f"{texts[first]} {texts[second].split()[0]}" for first, second in drawn]
    for suffix, times in [("", 1), ("-x10", 10)] if ten_times else [("", 1)]:
        paths = [folder / f"photos{suffix}/{number:012}.jpg" for number in range(times * PHOTOS)]
        for number, path in enumerate(paths):  # what follows a JPEG's end makes each file another photo
            path.write_bytes(small.getvalue() + b"%d" % number)
        ids = list(map(file_id, paths))
        write_cache(template, folder / f"cache{suffix}", len(ids), times * PHRASES, VAL_SHARE, ids)
        rows = zip(cycle(paths), phrases[: times * PHRASES])
        own = (json.dumps({"image": path.name, "text": text, "bbox": BOX}) + "\n" for path, text in rows)
        (folder / f"own{suffix}.jsonl").write_text("".join(own))
    _write_formats(folder, [(number % PHOTOS, text) for number, text in enumerate(phrases[:PHRASES])])
    _write_grids(annotations, images, folder)
    _write_seeded_models(folder)
    _write_examples(Cache(template), folder)
    crowd = ({"image": real[0], "text": text} for text in phrases[:5000])
    (folder / "crowd.jsonl").write_text("".join(json.dumps(row) + "\n" for row in crowd))
    (folder / "ready").touch()


def _write_grids(annotations, images, folder):
    """PLAED's cache of a few photos, and one of 1,700."""
    extract_features(annotations, images=images, out=folder / "few-grids", preset="plaed", limit=12)
    write_cache(folder / "few-grids", folder / "grids", 1_700, 2_400)


def _write_examples(cache, folder):
    """Five boxes of each of the three commonest classes. The detector's serve, as only the time counts."""
    photos = cache.photos_of(cache.select(["train"]))[0]
    anchors, names = cache.anchors(photos.ids), cache.settings.detector.classes
    rows = [
        {"image": photos.names[row], "text": names[kind], "bbox": xyxy_to_xywh(anchors.boxes_xyxy[row, 0]).tolist()}
        for kind in np.argsort(-np.bincount(anchors.classes[:, 0]))[:3]
        for row in np.flatnonzero(anchors.classes[:, 0] == kind)[:5]
    ]
    write_rows(folder / "examples.jsonl", rows)


def _write_seeded_models(folder):
    """The paper's models at their full sizes. Seeded weights take as long as trained ones, and need no download."""
    save_refclip(folder / "yolov3_coco.pth")
    small = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "reshape_hidden_states": False}
    config = transformers.DepthAnythingConfig(
        backbone_config=transformers.Dinov2Config(**small, out_indices=[3, 6, 9, 12])
    )
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(folder / "depth-anything")
    (folder / "depth-anything/preprocessor_config.json").write_text("{}")


def _write_formats(folder, rows):
    def write(name, content):
        (folder / name).write_text(json.dumps(content))

    size = dict(zip(("width", "height"), SIZE, strict=True))
    with (folder / "own.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "text", *"xywh"], *([f"{p:012}.jpg", text, *BOX] for p, text in rows)])

    objects = [(rows[start][0], [text for _, text in rows[start : start + 3]]) for start in range(0, len(rows), 3)]
    images = [{"id": photo, "file_name": coco_name(photo), **size} for photo in range(PHOTOS)]
    masks = [{"id": n, "bbox": BOX, "segmentation": [[123.45] * 50]} for n in range(PHRASES + OTHER_OBJECTS)]
    write("refcoco/instances.json", {"images": images, "annotations": masks})
    refs = [
        {"ann_id": n, "image_id": photo, "split": "val" if photo < VAL_SHARE * PHOTOS else "train"}
        | {"sentences": [{"sent": text, "raw": text.upper(), "tokens": text.split()} for text in texts]}
        for n, (photo, texts) in enumerate(objects)
    ]
    (folder / "refcoco/refs(unc).p").write_bytes(pickle.dumps(refs, 0))
    write("refcoco.json", {"train": [{"iid": photo, "refs": texts, "bbox": BOX} for photo, texts in objects]})
    torch.save([(coco_name(photo), "", BOX, text, []) for photo, text in rows], folder / "unc_train.pth")
    write("refcoco_val.json", [{"img_id": coco_name(p)[:-4], "sents": text, "bbox": BOX, **size} for p, text in rows])
    write("referit/referit_query_train.json", {f"{photo}_{n}": texts for n, (photo, texts) in enumerate(objects)})
    write("referit/referit_bbox.json", {f"{photo}_{n}": BOX for n, (photo, _) in enumerate(objects)})
    captions = [
        {"id": n, "file_name": coco_name(photo), "caption": text, **size} for n, (photo, text) in enumerate(rows)
    ]
    boxes = [{"image_id": number, "bbox": BOX} for number in range(len(rows))]
    write("finetune_refcoco_train.json", {"images": captions, "annotations": boxes})
    shared = {"image_path": "coco", "bbox": BOX, "split": "train"}
    table = pa.Table.from_pylist([{"image_id": photo, "captions": texts, **shared} for photo, texts in objects])
    pq.write_table(table, folder / "refcoco.parquet")


if __name__ == "__main__":
    prepare(*map(Path, sys.argv[1:5]), ten_times="--ten-times" in sys.argv)
