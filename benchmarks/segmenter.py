"""The segmenter's mask IoU from true boxes, and its time for a photo.

python benchmarks/segmenter.py FOLDER [--size PIXELS]

FOLDER holds `photos/` and `annotations.jsonl`, whose rows have a `bbox` and COCO's polygons as `segmentation`.
"""

import json
import time
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from pycocotools import mask as coco_masks

from arca.cache.boxes import xywh_to_xyxy
from arca.extract.photos.decoding import load_photo
from arca.extract.segmenter import DEFAULT_SIZE, describe_segmenter, load_segmenter


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--size", default=DEFAULT_SIZE)
@click.option("--limit", type=int, help="How many photos to use.")
@click.option("--device")
def main(folder, size, limit, device):
    by_photo = defaultdict(list)
    for row in map(json.loads, (folder / "annotations.jsonl").read_text().splitlines()):
        by_photo[row["image"]].append(row)
    sam = load_segmenter(describe_segmenter(size=size), device)
    ious, seconds, cpu_seconds = [], [], []
    for name, rows in list(by_photo.items())[:limit]:
        photo = load_photo(folder / "photos" / name, upright=False)
        start, cpu_start = time.perf_counter(), time.process_time()
        masks = sam.masks(sam.encode(photo), xywh_to_xyxy(np.array([row["bbox"] for row in rows])))
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)
        for mask, row in zip(masks, rows, strict=True):
            truth = coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects(row["segmentation"], *mask.shape)))
            ious.append((mask & truth).sum() / (mask | truth).sum())
    print(f"mask IoU {100 * np.mean(ious):.1f} on {len(ious)} objects")
    print(f"{np.median(seconds):.3f} s and {np.median(cpu_seconds):.3f} CPU-seconds a photo (medians)")


if __name__ == "__main__":
    main()
