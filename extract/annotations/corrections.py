"""Predictions that come back from an annotation tool, to serve as a val split."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from arca.cache.errors import ArcaError, listing
from arca.cache.files import file_digest, publish
from arca.cache.tables import TRAIN, VAL
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.rows import Fields, Reading, Row, make_rows, numbered

logger = logging.getLogger(__name__)

ATTRIBUTES = ("text", "split", "dataset")


def flattened(annotation: Fields) -> Fields:
    """CVAT keeps a box's attributes under one key. FiftyOne writes them beside its others."""
    return annotation | (annotation.get("attributes") or {})


def read_coco(path: Path, content: dict[str, list[Any]]) -> Reading:
    """COCO's layout, with a phrase on each box, as `label` writes it."""
    photos = {photo["id"]: photo for photo in content["images"]}
    named = splits_in(path.stem)
    split = named.pop() if len(named) == 1 else VAL

    def to_fields(annotation: Fields) -> Iterable[Fields]:
        given, photo = flattened(annotation), photos[annotation["image_id"]]
        fields = {key: str(given[key]) for key in ATTRIBUTES if given.get(key) not in (None, "")}
        size = (photo["width"], photo["height"]) if photo.get("width") else None
        box = {"bbox": given["bbox"], "score": given.get("score"), "photo_size": size}
        return [{"image": photo["file_name"], "text": "", "split": split, **fields, **box}]

    return make_rows(path, numbered(content["annotations"], "annotation"), to_fields)


def seal(path: Path) -> None:
    """Note beside a file of predictions what it held when it was written: people who correct boxes leave the scores."""
    publish(_seal_of(path), file_digest(path))


def is_unedited(path: Path) -> bool:
    return path.is_file() and _seal_of(path).is_file() and _seal_of(path).read_text() == file_digest(path)


def _seal_of(path: Path) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.sha256")


def restore_folders(corrected: Sequence[Row], rows: Sequence[Row], images: Path) -> None:
    """FiftyOne's export keeps only the file names. Give each its folder back, in place, from the rows it came from."""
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
    """The corrected rows become val, and their boxes the truth. Their photos leave train."""
    tested = {row.image for row in rows if row.split not in (TRAIN, VAL)}
    val = [replace(row, split=VAL, score=None) for row in corrected if row.image not in tested]
    if len(val) < len(corrected):
        logger.warning(f"{len(corrected) - len(val):,} rows of --val are left out: their photos are in a test split.")
    photos, phrases = {row.image for row in val}, {(row.image, row.text) for row in val}

    def gives_way(row: Row) -> bool:
        return row.image in photos if row.split == TRAIN else (row.image, row.text) in phrases

    kept = [row for row in rows if not gives_way(row)]
    if len(kept) < len(rows):
        logger.info(f"The rows of --val replace {len(rows) - len(kept):,} others on the same photos.")
    return kept + val
