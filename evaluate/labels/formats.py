"""The formats in which `label` writes its rows."""

import json
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import publish
from arca.evaluate.labels.csv_files import write_csv
from arca.extract.annotations.corrections import ATTRIBUTES, is_unedited

Label = Mapping[str, Any]  # a row in the project's own format
Sizes = Mapping[str, Sequence[int]]  # each photo's width and height


def write_json_lines(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    publish(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in labels))


def write_json(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    publish(path, "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in labels) + "\n]\n")


def write_table(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    rows = ([row["image"], row["text"], *row["bbox"], row["split"], row["dataset"], row["score"]] for row in labels)
    write_csv(path, [["image", "text", *"xywh", "split", "dataset", "score"], *rows])


def write_coco(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    """One category, with the phrase among each box's `attributes`, where CVAT and FiftyOne both look."""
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


def _zipped(coco: str) -> bytes:
    """In the layout that CVAT and datumaro import."""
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
    """A file must be what its name says, or the next program will refuse or misread it."""
    if name and name not in WRITERS:
        raise unknown("format", name, WRITERS)
    suffix = path.suffix.lower()
    fitting = FORMATS_BY_SUFFIX.get(suffix, (name,) if name and suffix not in OTHER_PROGRAMS_SUFFIXES else ())
    if not fitting:
        raise ArcaError(f"label writes no {suffix} files. End --out in .jsonl, .json, .zip or, for Excel, .csv.")
    if name and name not in fitting:
        raise ArcaError(f"{path} is no name for a {name.upper()} file.")
    return name or fitting[0]


def require_replaceable(path: Path) -> None:
    """Earlier predictions can be made again. Anything else may be someone's annotations, or their corrections."""
    if path.exists() and not is_unedited(path) and (path.is_dir() or path.stat().st_size):
        raise ArcaError(f"{path} exists, and is not a file of predictions as `label` left it. Choose another --out.")
