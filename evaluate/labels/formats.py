"""The file formats that `label` writes.

A new one takes a function, entries in `WRITERS` and `FORMATS_BY_SUFFIX`, and its name among the choices of `--format`
in `pipeline.py`.
"""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import publish
from arca.evaluate.prediction.results import Grounding
from arca.extract.annotations.corrections import ATTRIBUTES, is_unedited
from arca.extract.annotations.spreadsheets import FORMULA

Label = Mapping[str, Any]  # a row in the project's own format
Sizes = Mapping[str, Sequence[int]]  # each photo's width and height


def to_label(found: Grounding, image: str, split: str, dataset: str) -> Label:
    """Turn a phrase's `Grounding` into the row that every format writes."""
    row = {"image": image, "text": found.text, "bbox": found.bbox, "split": split, "dataset": dataset}
    return row | {"score": found.score}


def write_json_lines(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    publish(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in labels))


def write_json(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    publish(path, "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in labels) + "\n]\n")


def write_table(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    rows = ([row["image"], row["text"], *row["bbox"], row["split"], row["dataset"], row["score"]] for row in labels)
    write_csv(path, [["image", "text", *"xywh", "split", "dataset", "score"], *rows])


def write_coco(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    """Write COCO with one category. Each box has its phrase among its `attributes`, where CVAT and FiftyOne look."""
    ids = {name: number for number, name in enumerate(dict.fromkeys(row["image"] for row in labels), 1)}
    images = [{"id": ids[name], "file_name": name, "width": sizes[name][0], "height": sizes[name][1]} for name in ids]
    annotations = [
        {"id": number, "image_id": ids[row["image"]], "category_id": 1, "iscrowd": 0, "segmentation": []}
        | {"bbox": row["bbox"], "area": row["bbox"][2] * row["bbox"][3], "score": row["score"]}
        | {"attributes": {key: row[key] for key in ATTRIBUTES}}
        for number, row in enumerate(labels, 1)
    ]
    info = {"description": "Boxes predicted by arca"}
    categories = [{"id": 1, "name": "referent", "supercategory": ""}]
    content = {"info": info, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
    publish(path, _zipped(json.dumps(content)) if path.suffix.lower() == ".zip" else json.dumps(content))


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Write rows as CSV that is safe to open in a spreadsheet."""
    csv.writer(content := StringIO()).writerows(map(_escape_formula, row) for row in rows)
    # Excel takes a file for UTF-8 only if it begins with a byte order mark. ASCII needs none.
    text = content.getvalue()
    publish(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _zipped(coco: str) -> bytes:
    """Pack a COCO file in the ZIP layout that CVAT and datumaro import."""
    with ZipFile(content := BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr("annotations/instances_default.json", coco)
        archive.mkdir("images/default")  # datumaro insists on the photos' folder, though it may be empty
    return content.getvalue()


WRITERS = {"jsonl": write_json_lines, "json": write_json, "csv": write_table, "coco": write_coco}
FORMATS_BY_SUFFIX = {  # the first is the default
    **dict.fromkeys(["", ".txt"], ("jsonl", "json", "csv", "coco")),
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
    if not allowed:
        raise ArcaError(f"label writes no {suffix} files. End --out in .jsonl, .json, .zip or, for Excel, .csv.")
    if name and name not in allowed:
        raise ArcaError(f"{path} is no name for a {name.upper()} file.")
    return name or allowed[0]


def require_replaceable(path: Path) -> None:
    """Refuse to overwrite anything but untouched predictions, as it may be someone's annotations."""
    if path.exists() and not is_unedited(path) and (path.is_dir() or path.stat().st_size):
        raise ArcaError(f"{path} exists, and is not a file of predictions as `label` left it. Choose another --out.")
