"""The file formats that `label` writes.

A new one takes a function, entries in `WRITERS` and `FORMATS_BY_SUFFIX`, and its name among the choices of `--format`
in `pipeline.py`.
"""

import codecs
import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from arca.cache.errors import ArcaError, unknown
from arca.evaluate.labels.content import Label, LabelledBox, Labels
from arca.evaluate.labels.files import publishing
from arca.evaluate.labels.yolo import write_yolo
from arca.evaluate.prediction.masks import area_of
from arca.extract.annotations.corrections import ATTRIBUTES, DESCRIPTION
from arca.extract.annotations.spreadsheets import FORMULA


def write_json_lines(path: Path, labels: Labels) -> None:
    with publishing(path) as file:
        file.writelines(f"{json.dumps(label.row, ensure_ascii=False)}\n".encode() for label in labels.in_order())


def write_json(path: Path, labels: Labels) -> None:
    with publishing(path) as file:
        _write_array(file, (label.row for label in labels.in_order()), ensure_ascii=False)
        file.write(b"\n")


def write_table(path: Path, labels: Labels) -> None:
    """Write CSV. A single box has four columns, and a list is JSON within one cell."""

    def cells(row: Mapping[str, Any]) -> list[Any]:
        row = {**row, **dict(zip("xywh", row.get("bbox", ()), strict=False))}
        return [json.dumps(row[key]) if isinstance(row[key], list) else row[key] for key in labels.columns]

    write_csv(path, chain([labels.columns], (cells(label.row) for label in labels.in_order())))


def write_coco(path: Path, labels: Labels) -> None:
    """Write COCO's JSON or, under a name that ends in .zip, the archive of it that CVAT and datumaro import."""
    with publishing(path) as file:
        if path.suffix.lower() != ".zip":
            _write_coco(file, labels)
            return
        with ZipFile(file, "w", ZIP_DEFLATED) as archive:
            with archive.open("annotations/instances_default.json", "w", force_zip64=True) as member:
                _write_coco(member, labels)
            archive.mkdir("images/default")  # datumaro insists on the photos' folder, though it may be empty


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Write rows as CSV that is safe to open in a spreadsheet."""
    with publishing(path) as file, TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as table:
        csv.writer(table).writerows(map(_escape_formula, row) for row in rows)
        table.seek(0)
        # Excel takes a file for UTF-8 only if it begins with a byte order mark. ASCII needs none.
        file.write(b"" if all(line.isascii() for line in table) else codecs.BOM_UTF8)
        table.seek(0)
        file.writelines(map(str.encode, table))


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _write_coco(file: IO[bytes], labels: Labels) -> None:
    """Write every photo, with boxes or without. Categories count from 1, as COCO's own do."""
    ids: dict[str, int] = {}

    def images() -> Iterator[dict[str, Any]]:
        for label, *_ in labels.by_photo():
            ids[label.image] = len(ids) + 1
            yield {"id": ids[label.image], "file_name": label.image, "width": label.size[0], "height": label.size[1]}

    boxes = ((label, box) for label in labels.in_order() for box in label.boxes)
    lists = {
        "licenses": [],
        "categories": [{"id": n, "name": name, "supercategory": ""} for n, name in enumerate(labels.classes, 1)],
        "images": images(),
        "annotations": (
            {"id": n, "image_id": ids[label.image]} | _coco_annotation(label, box)
            for n, (label, box) in enumerate(boxes, 1)
        ),
    }
    file.write(b'{"info": ' + json.dumps({"description": DESCRIPTION}).encode())
    for key, entries in lists.items():
        file.write(f',\n"{key}": '.encode())
        _write_array(file, entries)
    file.write(b"}\n")


def _coco_annotation(label: Label, box: LabelledBox) -> dict[str, Any]:
    """Describe a box. Its phrase is among its `attributes`, where CVAT and FiftyOne look."""
    return {
        "category_id": label.category + 1,
        "iscrowd": 0,
        "segmentation": box.mask or [],
        "bbox": box.bbox,
        "area": area_of(box.mask) if box.mask else box.bbox[2] * box.bbox[3],
        "score": box.score,
        "attributes": {key: label.row[key] for key in ATTRIBUTES if key in label.row},
    }


def _write_array(file: IO[bytes], entries: Iterable[Any], *, ensure_ascii: bool = True) -> None:
    """Write a JSON array, with an entry on each line."""
    file.write(b"[")
    for number, entry in enumerate(entries):
        file.write((",\n" if number else "\n").encode() + json.dumps(entry, ensure_ascii=ensure_ascii).encode())
    file.write(b"\n]")


WRITERS = {"jsonl": write_json_lines, "json": write_json, "csv": write_table, "coco": write_coco, "yolo": write_yolo}
FORMATS_BY_SUFFIX = {  # the first is the default
    "": ("jsonl", "json", "csv", "coco", "yolo"),
    ".txt": ("jsonl", "json", "csv", "coco"),
    **dict.fromkeys([".jsonl", ".ndjson"], ("jsonl",)),
    ".json": ("json", "coco", "jsonl"),
    ".csv": ("csv",),
    ".zip": ("coco",),
}
OTHER_PROGRAMS_SUFFIXES = {".gz", ".html", ".ods", ".parquet", ".pdf", ".tsv", ".xls", ".xlsx", ".xml", ".yaml", ".yml"}


def choose_format(path: Path, name: str | None) -> str:
    """Return the format that was named, or else the one that the path's ending implies.

    The two must agree, or the next program would refuse or misread the file.
    """
    if name and name not in WRITERS:
        raise unknown("format", name, WRITERS)
    suffix = path.suffix.lower()
    allowed = FORMATS_BY_SUFFIX.get(suffix, (name,) if name and suffix not in OTHER_PROGRAMS_SUFFIXES else ())
    if name == "yolo" and name not in allowed:
        raise ArcaError(f"YOLO's labels are a folder of files. Give --out without the ending {suffix}.")
    if not allowed:
        raise ArcaError(f"label writes no {suffix} files. End --out in .jsonl, .json, .zip or, for Excel, .csv.")
    if name and name not in allowed:
        raise ArcaError(f"{path} is no name for a {name.upper()} file.")
    return name or allowed[0]
