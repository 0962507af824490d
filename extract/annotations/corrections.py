"""Predictions that come back from an annotation tool to serve as a val split, and telling if they were corrected."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from arca.cache.boxes import xyxy_to_xywh
from arca.cache.errors import ArcaError, listing
from arca.cache.files import file_digest, publish
from arca.cache.outlines import checked_text
from arca.cache.tables import TRAIN, VAL
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.rows import Fields, ParsedFile, Row, make_rows, numbered

logger = logging.getLogger(__name__)


ATTRIBUTES = ("text", "split", "dataset")  # a row's fields that COCO's layout keeps among a box's attributes
DESCRIPTION = "Boxes predicted by arca"  # in the `info` of the COCO files that `label` writes
REFERENT = "referent"  # their one class, unless the phrases are the classes

DECIMALS_PIXELS = 0.11  # what rounding to a tenth of a pixel can move a corner by, as x plus width
CONVENTION_PIXELS = 1.5  # and what counting from one, or clipping to the last pixel, can
ROUNDED_SHARE, CONVENTION_SHARE = 0.1, 0.9  # more than chance explains
FEW = 3  # boxes that someone may have nudged


def flattened(annotation: Fields) -> Fields:
    """Return a COCO annotation with its attributes at the top level. CVAT nests them, and FiftyOne does not."""
    return annotation | (annotation.get("attributes") or {})


def read_coco(path: Path, content: dict[str, Any]) -> ParsedFile:
    """Read COCO's layout with a phrase on each box, as `label` writes it.

    Each box makes a row, unless the phrases are the classes. Then each class on each photo does.
    """
    photos = {photo["id"]: photo for photo in content["images"]}
    classes = {each.get("id"): each.get("name") for each in content.get("categories") or ()}
    boxes = list(map(flattened, content["annotations"]))
    named = splits_in(path.stem)
    split = named.pop() if len(named) == 1 else VAL

    def shared_fields(box: Fields) -> Fields:
        photo = photos[box["image_id"]]
        fields = {key: str(box[key]) for key in ATTRIBUTES if box.get(key) not in (None, "")}
        size = (photo["width"], photo["height"]) if photo.get("width") else None
        return {"image": photo["file_name"], "text": "", "split": split, "photo_size": size, **fields}

    def of_box(box: Fields) -> Iterable[Fields]:
        return [shared_fields(box) | {"bbox": box["bbox"], "score": box.get("score"), **_outlines([box])}]

    found_nothing = not boxes and REFERENT not in classes.values()  # Only `label`'s files come here without a box.
    are_classes = {box["text"] == classes.get(box.get("category_id")) for box in boxes if box.get("text")} == {True}
    if not (are_classes or found_nothing):
        return make_rows(path, numbered(boxes, "annotation"), of_box)

    # `label` asked every photo about every class. Of anyone else's file, that is not known.
    is_predicted = found_nothing or any(box.get("score") is not None for box in boxes)
    groups: dict[tuple[Any, Any], list[Fields]] = {key: [] for key in product(photos, classes if is_predicted else ())}
    for box in boxes:
        groups.setdefault((box["image_id"], box["category_id"]), []).append(box)

    def of_class(key: tuple[Any, Any]) -> Iterable[Fields]:
        own = groups[key]
        scores = [box["score"] for box in own if box.get("score") is not None] if is_predicted else None
        targets = {"bboxes": [box["bbox"] for box in own], "scores": scores, **_outlines(own)}
        return [shared_fields(own[0] if own else {"image_id": key[0]}) | {"text": classes[key[1]], **targets}]

    return make_rows(path, (("image {}, category {}".format(*key), key) for key in groups), of_class)


def _outlines(boxes: Sequence[Fields]) -> Fields:
    """Give the boxes' outlines as a row's field, if each has one."""
    outlines = [box.get("segmentation") for box in boxes]
    return {"segmentation": checked_text(outlines)} if all(outlines) else {}


def seal(path: Path) -> None:
    """Write a file's digest beside it, for `is_unedited`.

    Its scores cannot show whether it was edited, as people who correct boxes leave them.
    """
    publish(_seal_of(path), file_digest(path))


def is_unedited(path: Path) -> bool:
    """Tell whether a file of predictions is still exactly as it was when `seal` was called."""
    return path.is_file() and _seal_of(path).is_file() and _seal_of(path).read_text() == file_digest(path)


def _seal_of(path: Path) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.sha256")


def restore_folders(corrected: Sequence[Row], rows: Sequence[Row], images: Path) -> None:
    """Give each corrected row's photo its folder back, in place, from `rows`. FiftyOne exports only names."""
    if any("/" in row.image for row in corrected):
        known = {PurePosixPath(name): name for name in {row.image for row in rows}}
        for row in corrected:  # or else it would not be known as the train photo that it is
            row.image = known.get(PurePosixPath(row.image), row.image)
        return
    phrases: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for row in rows:
        phrases[PurePosixPath(row.image).name][row.image].add(row.text)
    unclear = {}
    for row in corrected:
        if not (namesakes := phrases[row.image]):
            continue
        fitting = [name for name, texts in namesakes.items() if row.text in texts]
        if (images / row.image).is_file() and not (fitting and row.image in namesakes):
            fitting.append(row.image)  # a photo that is new, or has a new phrase
        fitting = fitting or list(namesakes)
        if len(fitting) > 1:
            unclear[row.image] = f"{row.image}: {' or '.join(fitting[:3])}"
        else:
            row.image = fitting[0]
    if unclear:
        raise ArcaError(
            "--val names photos without their folders, and some fit several. In FiftyOne, export with rel_dir. "
            f"For a photo at the top of --images, write ./ before its name.{listing(list(unclear.values()))}"
        )


def with_val(rows: Sequence[Row], corrected: Sequence[Row]) -> list[Row]:
    """Add the corrected rows as the val split, with their boxes as the truth. Their photos leave train."""
    tested = {row.image for row in rows if row.split not in (TRAIN, VAL)}
    val = [_as_truth(row) for row in corrected if row.image not in tested]
    if len(val) < len(corrected):
        logger.warning(f"{len(corrected) - len(val):,} rows of --val are left out: their photos are in a test split.")
    photos, phrases = {row.image for row in val}, {(row.image, row.text) for row in val}

    def gives_way(row: Row) -> bool:
        return row.image in photos if row.split == TRAIN else (row.image, row.text) in phrases

    kept = [row for row in rows if not gives_way(row)]
    if len(kept) < len(rows):
        logger.info(f"The rows of --val replace {len(rows) - len(kept):,} others on the same photos.")
    return kept + val


def _as_truth(row: Row) -> Row:
    """Make a corrected row a val row. Predicted outlines are dropped, as correcting a box leaves its outline wrong."""
    segmentation = row.segmentation if row.score is None else ""
    return replace(row, split=VAL, score=None, scores=None, segmentation=segmentation)


def are_unchanged(true_xyxy: np.ndarray, predicted_xyxy: np.ndarray) -> np.ndarray:
    """Tell whether each of [B, 4] boxes is one of its row's [B, K, 4] predictions, however a tool has rounded it.

    People's boxes do come within a pixel of a good detector's now and then. So coarser agreement counts only where many
    boxes show it.
    """
    by_corners = np.abs(predicted_xyxy - true_xyxy[:, None]).max(2)
    by_sides = np.abs(xyxy_to_xywh(predicted_xyxy) - xyxy_to_xywh(true_xyxy)[:, None]).max(2)
    gaps = np.minimum(by_corners, by_sides).min(1)
    is_exact, is_near = gaps <= DECIMALS_PIXELS, gaps < CONVENTION_PIXELS
    is_rounded = (gaps < 1) & (true_xyxy % 1 == 0).all(1)
    if is_near.sum() > CONVENTION_SHARE * len(gaps) and (is_near & ~is_exact).sum() > FEW:
        return is_near
    return is_exact | (is_rounded & (is_rounded.sum() > ROUNDED_SHARE * len(gaps)))
