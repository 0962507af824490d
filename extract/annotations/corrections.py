"""Predictions that come back from an annotation tool, to serve as a val split."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arca.cache.tables import TRAIN, VAL
from arca.extract.annotations.rows import Fields, Reading, Row, make_rows, numbered

logger = logging.getLogger(__name__)

ATTRIBUTES = ("text", "split", "dataset")


def flattened(annotation: Fields) -> Fields:
    """CVAT keeps a box's attributes under one key. FiftyOne writes them beside its others."""
    return annotation | (annotation.get("attributes") or {})


def read_coco(path: Path, content: dict[str, list[Any]]) -> Reading:
    """COCO's layout, with a phrase on each box, as `label` writes it."""
    photos = {photo["id"]: photo for photo in content["images"]}

    def to_fields(annotation: Fields) -> Iterable[Fields]:
        given, photo = flattened(annotation), photos[annotation["image_id"]]
        fields = {key: str(given[key]) for key in ATTRIBUTES if given.get(key) not in (None, "")}
        size = (photo["width"], photo["height"]) if photo.get("width") else None
        box = {"bbox": given["bbox"], "score": given.get("score"), "photo_size": size}
        return [{"image": photo["file_name"], "text": "", "split": VAL, **fields, **box}]

    return make_rows(path, numbered(content["annotations"], "annotation"), to_fields)


def with_val(rows: Sequence[Row], corrected: Sequence[Row]) -> list[Row]:
    """The corrected rows become val, and their boxes the truth. They replace the train and val rows of their photos."""
    photos = {row.image for row in corrected}
    kept = [row for row in rows if row.image not in photos or row.split not in (TRAIN, VAL)]
    if len(kept) < len(rows):
        logger.info(f"The rows of --val replace {len(rows) - len(kept):,} others on the same photos.")
    return kept + [replace(row, split=VAL, score=None) for row in corrected]
