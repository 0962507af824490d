"""The formats in which `label` writes its rows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import publish
from arca.evaluate.csv_files import write_csv
from arca.extract.annotations.corrections import ATTRIBUTES, is_unedited

Label = Mapping[str, Any]  # a row in the project's own format
Sizes = Mapping[str, Sequence[int]]  # each photo's width and height


def write_json_lines(path: Path, labels: Sequence[Label], sizes: Sizes) -> None:
    publish(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in labels))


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
    publish(path, json.dumps(content))


WRITERS = {"jsonl": write_json_lines, "csv": write_table, "coco": write_coco}


def choose_format(path: Path, name: str | None) -> str:
    name = name or ("csv" if path.suffix.lower() == ".csv" else "jsonl")
    if name not in WRITERS:
        raise unknown("format", name, WRITERS)
    if name == "csv" and path.suffix.lower() in (".json", ".jsonl"):
        raise ArcaError(f"{path} is no name for a CSV file.")
    return name


def require_replaceable(path: Path) -> None:
    """Earlier predictions can be made again. Anything else may be someone's annotations, or their corrections."""
    if path.exists() and not is_unedited(path) and (path.is_dir() or path.stat().st_size):
        raise ArcaError(f"{path} exists, and is not a file of predictions as `label` left it. Choose another --out.")
