"""The formats in which the RefCOCO sets, ReferItGame and their re-packagings are published."""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec

from arca.cache import ArcaError
from arca.cache.outlines import encode_outlines
from arca.cache.tables import TRAIN
from arca.extract.annotations.names import NOT_FROM_COCO, dataset_of, published_split, refer_dataset_of
from arca.extract.annotations.rows import NO_SPLIT, Fields, ParsedFile, make_rows, numbered
from arca.extract.coco import coco_id, coco_name

NO_OBJECT = -1  # gRefCOCO's `ann_id` for a phrase without a target


class _Annotation(TypedDict):
    """The fields that are read of each annotation in instances.json."""

    id: Any
    bbox: Any
    segmentation: NotRequired[msgspec.Raw]


class _Instances(TypedDict):
    """The parts of instances.json that are read. Most of the file is masks, which the decoder leaves as text."""

    images: list[Any]
    annotations: list[_Annotation]


def read_refer(path: Path, refs: list[Any]) -> ParsedFile:
    """Read the official download, which has an entry per object, or in gRefCOCO per set of objects.

    Their boxes, outlines and photos are in instances.json.
    """
    instances = _beside(path, "instances.json", _Instances)
    objects = {annotation["id"]: annotation for annotation in instances["annotations"]}
    photos = {photo["id"]: _photo(photo["file_name"], photo) for photo in instances["images"]}

    def to_fields(ref: Any) -> Iterable[Fields]:
        ids = ref["ann_id"] if isinstance(ref["ann_id"], list) else [ref["ann_id"]]
        ids = [each for each in dict.fromkeys(ids) if each != NO_OBJECT]
        if lacking := [each for each in ids if each not in objects]:
            raise ValueError(f"instances.json lacks the annotation {lacking[0]}")
        if ref["image_id"] not in photos:
            raise ValueError(f"instances.json lacks the image {ref['image_id']}")
        targets = _targets([objects[each] for each in ids], ref["split"])
        shared = photos[ref["image_id"]] | targets | {"split": ref["split"]}
        return _one_per_phrase((sentence["sent"] for sentence in ref["sentences"]), shared)

    return make_rows(path, numbered(refs), to_fields, published=True, **refer_dataset_of(path))


def read_refclip(path: Path, splits: dict[str, list[Any]]) -> ParsedFile:
    """Read RefCLIP's and SimREC's format, which has all splits in one file, and photos by number."""
    names = dataset_of(path)

    def to_fields(placed: tuple[str, Any]) -> Iterable[Fields]:
        split, entry = placed
        image = f"{entry['iid']}.jpg" if names["dataset"] in NOT_FROM_COCO else coco_name(int(entry["iid"]))
        return _one_per_phrase(entry["refs"], {"image": image, "bbox": entry["bbox"], "split": split})

    entries = ((place, (split, entry)) for split in splits for place, entry in numbered(splits[split], split))
    return make_rows(path, entries, to_fields, published=True, **names)


def read_transvg(path: Path, entries: list[Any]) -> ParsedFile:
    """Read TransVG's tuples: (photo, mask, box, phrase, parse), or (photo, box, phrase) for Flickr30k."""
    names = dataset_of(path)

    def to_fields(entry: Any) -> Iterable[Fields]:
        image, box, text = entry if len(entry) == 3 else (entry[0], *entry[2:4])
        bbox = list(map(float, box))
        if coco_id(image) is None:
            if names["dataset"] not in NOT_FROM_COCO:
                raise ArcaError(f"{path} needs referit or flickr in its name, which tells how to read its boxes.")
            bbox = _from_corners(bbox)
        return _one_per_phrase([text], {"image": image, "bbox": bbox})

    return make_rows(path, numbered(entries), to_fields, published=True, split=published_split(path), **names)


def read_minigpt(path: Path, entries: list[Any]) -> ParsedFile:
    """Read MiniGPT-v2's format, which has an entry per sentence."""

    def to_fields(entry: Any) -> Iterable[Fields]:
        image = re.sub(r"(\d{12})_\d+$", r"\1", entry["img_id"]) + ".jpg"
        return _one_per_phrase([entry["sents"]], _photo(image, entry) | {"bbox": entry["bbox"]})

    return make_rows(
        path, numbered(entries), to_fields, published=True, split=published_split(path), **dataset_of(path)
    )


def read_referit(path: Path, queries: dict[str, list[str]]) -> ParsedFile:
    """Read Berkeley's ReferItGame files, keyed by "<photo>_<region>". Their boxes include their last pixel."""
    boxes = _beside(path, "referit_bbox.json")
    sizes = _beside(path, "referit_imsize.json") if path.with_name("referit_imsize.json").exists() else {}

    def to_fields(key: str) -> Iterable[Fields]:
        if key not in boxes:
            raise ValueError("referit_bbox.json has no box for it")
        x1, y1, x2, y2 = boxes[key]
        image = f"{key.rpartition('_')[0]}.jpg"
        bbox = _from_corners([x1, y1, x2 + 1, y2 + 1])
        return _one_per_phrase(queries[key], {"image": image, "bbox": bbox, "photo_size": sizes.get(image)})

    entries = ((f"region {key}", key) for key in queries)
    return make_rows(path, entries, to_fields, published=True, split=published_split(path), dataset="referit")


def read_mdetr(path: Path, content: dict[str, list[Any]]) -> ParsedFile:
    """Read MDETR's format, which is COCO's layout with an `images` entry per sentence.

    A sentence without a target has no annotation, or one that is marked as `empty`.
    """
    split, objects = published_split(path), defaultdict(list)
    for annotation in content["annotations"]:
        if not annotation.get("empty"):
            objects[annotation["image_id"]].append(annotation)

    def to_fields(entry: Any) -> Iterable[Fields]:
        # A file without any annotation is a test set whose answers are withheld.
        targets = _targets(objects[entry["id"]], split) if content["annotations"] else {}
        return _one_per_phrase([entry["caption"]], _photo(entry["file_name"], entry) | targets)

    if strays := objects.keys() - {entry.get("id") for entry in content["images"]}:
        raise ArcaError(f"{path} has annotations for the image_id {strays.pop()!r}, which is the id of no image in it.")
    entries = numbered(content["images"], "image")
    return make_rows(path, entries, to_fields, published=True, split=split, **dataset_of(path))


def read_coco_captions(path: Path, content: dict[str, list[Any]]) -> ParsedFile:
    """Read COCO's captions as phrases without boxes. People write this layout for their own photos too."""
    names = {photo["id"]: photo["file_name"] for photo in content["images"]}

    def to_fields(entry: Any) -> Iterable[Fields]:
        if entry["image_id"] not in names:
            raise ValueError(f"there is no image {entry['image_id']}")
        return _one_per_phrase([entry["caption"]], {"image": names[entry["image_id"]]})

    return make_rows(path, numbered(content["annotations"], "annotation"), to_fields, split=NO_SPLIT)


def read_jxu124(path: Path, entries: list[Any]) -> ParsedFile:
    """Read jxu124's parquet files from the Hugging Face Hub. Their names do not tell their splits."""

    def to_fields(entry: Any) -> Iterable[Fields]:
        image = coco_name(entry["image_id"]) if "coco" in entry["image_path"].lower() else entry["image_path"]
        shared = {"image": image, "bbox": _from_corners(entry["bbox"]), "split": entry["split"]}
        return _one_per_phrase(entry["captions"], shared)

    names = dataset_of(path, by_folder=True)
    return make_rows(path, numbered(entries, "row"), to_fields, published=True, **names)


def _one_per_phrase(texts: Iterable[str | None], shared: Fields) -> Iterable[Fields]:
    """Return the fields of a row for each phrase, with `shared` in all of them."""
    return [shared | {"text": text or ""} for text in ([texts] if isinstance(texts, str) else texts)]


def _targets(annotations: Sequence[Any], split: str) -> Fields:
    """Return the boxes of COCO's annotations, and their outlines if all have one. Nothing reads those of train."""
    outlines = [each.get("segmentation") for each in annotations] if split != TRAIN else []
    segmentation = encode_outlines(outlines) if all(outlines) else ""
    if len(annotations) == 1:
        return {"bbox": annotations[0]["bbox"], "segmentation": segmentation}
    return {"bboxes": [each["bbox"] for each in annotations], "segmentation": segmentation}


def _photo(name: str, entry: Any) -> Fields:
    return {"image": name, "photo_size": (entry["width"], entry["height"]) if "width" in entry else None}


def _from_corners(xyxy: Sequence[float]) -> list[float]:
    x1, y1, x2, y2 = xyxy
    return [x1, y1, x2 - x1, y2 - y1]


def _beside(path: Path, name: str, layout: Any = Any) -> Any:
    """Read a JSON file that comes in the same folder as `path`, and keep only the parts in `layout`."""
    companion = path.with_name(name)
    if not companion.is_file():
        raise ArcaError(f"{path} needs {name} beside it, which has its boxes and comes in the same download.")
    try:
        return msgspec.json.decode(companion.read_bytes().removeprefix(BOM_UTF8), type=layout)
    except msgspec.ValidationError as error:
        raise ArcaError(f"{companion} is not laid out as published: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ArcaError(f"{companion} is cut off, or is not JSON: {error}") from None
    except RecursionError:
        raise ArcaError(f"{companion} is nested too deeply to hold annotations.") from None
