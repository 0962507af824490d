"""Reading example boxes from our own rows, or from what an annotation tool exports: COCO, YOLO or Pascal VOC."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml

from arca.cache.errors import ArcaError, listing
from arca.cache.records import parse_json
from arca.extract.annotations import read_annotations
from arca.extract.photos.decoding import SUFFIXES
from arca.extract.photos.finding import locate_photos

FORMATS = "Export as COCO, YOLO or Pascal VOC"
CLASS_LISTS = ("data.yaml", "classes.txt", "obj.names", "_darknet.labels")  # in which tools name YOLO's classes
YAML_SUFFIXES = (".yaml", ".yml")


class Mark(NamedTuple):
    """A box that someone drew, as its file gives it."""

    origin: str  # its file and its place there, for messages
    image: str
    name: str  # of its class
    bbox: Sequence[float]  # x, y, width, height
    photo_size: tuple[int, int] | None = None  # of the copy that it was drawn on
    in_fractions: bool = False


class Marks(NamedTuple):
    """All the boxes of a file or an export, and all the classes that it names, with or without a box."""

    marks: list[Mark]
    names: list[str]


def read_rows(path: Path, images: Path) -> Marks:
    """Read a file in the project's own format, whose `text` is the class's name. Photos get their paths in `images`."""
    rows = locate_photos(read_annotations([path]), images)
    marks = [Mark(row.origin, row.image, row.text or "", box, row.photo_size) for row in rows for box in row.boxes]
    return Marks(marks, [row.text for row in rows if row.text])


def read_export(path: Path) -> Marks | None:
    """Read a tool's export, given as its folder or as a file in it. Returns None for a file of any other kind."""
    if path.is_dir():
        return _read_folder(path)
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES or path.name.lower() in CLASS_LISTS:
        return _read_yolo(path, _files_in(path.parent))
    if suffix == ".xml":
        return _read_voc(path)
    return _read_coco(path) if suffix == ".json" else None


def _read_folder(folder: Path) -> Marks:
    """Read all the boxes below a folder. labelImg leaves both of its formats there if one switches between them."""
    files = _files_in(folder)
    parts = [_read_voc(file) for file in files if file.suffix.lower() == ".xml"]
    parts += filter(None, (_read_coco(file) for file in files if file.suffix.lower() == ".json"))
    lists = [file for file in files if file.name.lower() in CLASS_LISTS or _names_in_yaml(file) is not None]
    if len({tuple(_class_names(file).items()) for file in lists}) > 1:
        raise ArcaError(f"These files number the classes differently. Name the right one.{listing(lists)}")
    if lists:
        parts.append(_read_yolo(lists[0], files))
    if not parts:
        raise ArcaError(f"{folder} holds no example boxes. {FORMATS}. YOLO's files need a data.yaml or a classes.txt.")
    return Marks([mark for part in parts for mark in part.marks], [name for part in parts for name in part.names])


def _files_in(folder: Path) -> list[Path]:
    """List the files below a folder, without the hidden ones and the copies that macOS adds to an archive."""
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return [
        file for file in files if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(folder).parts)
    ]


def _read_coco(path: Path) -> Marks | None:
    """Read COCO's layout, or return None for other JSON."""
    text = _text_of(path)
    try:
        content = parse_json(text)
    except ValueError as error:
        if '"images"' in text or '"annotations"' in text:
            raise ArcaError(f"{path} is cut off, or is not JSON: {error}") from None
        return None
    match content:
        case [{"annotations": _, "data": _}, *_]:
            raise ArcaError(f"{path} is in Label Studio's own format. {FORMATS}.")
        case {"images": list(), "annotations": list(), "categories": list()}:
            with _naming(path):
                names = {str(each["id"]): str(each["name"] or "") for each in content["categories"]}
                photos = {str(each["id"]): each for each in content["images"]}
                # Roboflow lists the whole project as a category above the others.
                groups = {each.get("supercategory") for each in content["categories"]}
        case _:
            return None

    def mark(origin: str, annotation: dict[str, Any]) -> Mark:
        photo, name = photos[str(annotation["image_id"])], names[str(annotation["category_id"])]
        size = _size(photo.get("width"), photo.get("height"))
        return Mark(origin, str(photo["file_name"]), name, _numbers(annotation["bbox"], 4), size)

    numbered = enumerate(content["annotations"], 1)
    with _naming(path):
        single = [(number, each) for number, each in numbered if each.get("iscrowd") not in (1, "1")]
    entries = [(f"{path}, annotation {number}", each) for number, each in single]
    return Marks(_each(entries, mark), [name for name in names.values() if name not in groups])


def _read_voc(path: Path) -> Marks:
    """Read one photo's Pascal VOC file."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two are for an encoding
        raise ArcaError(f"{path} is cut off, or is not XML in UTF-8: {error}") from None
    if root.tag != "annotation":
        raise ArcaError(f"{path} is not a Pascal VOC file. {FORMATS}.")
    # The name inside goes stale when a photo and its file are renamed together, as labelImg expects them to be.
    named = Path((root.findtext("filename") or "").strip().replace("\\", "/"))
    image = named.as_posix() if named.stem == path.stem else f"{path.parent.name}/{path.name}"

    def mark(origin: str, thing: ElementTree.Element) -> Mark:
        x1, y1, x2, y2 = _numbers([thing.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")], 4)
        size = _size(root.findtext("size/width"), root.findtext("size/height"))
        return Mark(origin, image, thing.findtext("name") or "", (x1, y1, x2 - x1, y2 - y1), size)

    return Marks(_each(((f"{path}, object {n}", each) for n, each in enumerate(root.findall("object"), 1)), mark), [])


def _read_yolo(class_list: Path, files: Sequence[Path]) -> Marks:
    """Read YOLO's text files, one for each photo. A polygon or a rotated box counts as the box around it."""
    names = _class_names(class_list)

    def mark(origin: str, entry: tuple[Path, str]) -> Mark:
        file, line = entry
        number, *values = _numbers(line.split())
        if number not in names:
            raise ValueError(f"{class_list.name} has no class {number:g}")
        if len(values) in (4, 5):  # the fifth is a score or a track
            x, y, width, height = values[:4]
            bbox = [x - width / 2, y - height / 2, width, height]
        elif len(values) > 5 and len(values) % 2 == 0:
            points = np.reshape(values, (-1, 2))
            bbox = [*points.min(0).tolist(), *np.ptp(points, 0).tolist()]
        else:
            raise ValueError("should be a class's number, then the centre's x and y, the width and the height")
        if max(bbox) > 1.5:
            raise ValueError("YOLO's numbers should be fractions of the photo")
        return Mark(origin, file.as_posix(), names[int(number)], bbox, in_fractions=True)

    entries = [
        (f"{file}, line {number}", (file, line))
        for file in files
        if file.suffix.lower() == ".txt" and not re.match(r"classes\.txt|readme", file.name.lower())
        for number, line in enumerate(_text_of(file).splitlines(), 1)
        if line.strip() and not line.strip().lower().endswith(SUFFIXES)  # train.txt and its like list photos
    ]
    return Marks(_each(entries, mark), list(names.values()))


def _class_names(path: Path) -> dict[int, str]:
    """Read YOLO's class names, by their numbers."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        return dict(enumerate(map(str.strip, _text_of(path).strip().splitlines())))
    if (names := _names_in_yaml(path)) is None:
        raise ArcaError(f"{path} is not YAML with the classes' `names`, as YOLO's data.yaml is.")
    with _naming(path):
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): name.strip() for number, name in numbered}


def _names_in_yaml(path: Path) -> list[str] | dict[str, str] | None:
    if path.suffix.lower() in YAML_SUFFIXES:
        with suppress(yaml.YAMLError, RecursionError):
            # This loader leaves all values as text, so a class called "no" or "off" keeps its name.
            match yaml.load(_text_of(path), yaml.BaseLoader):
                case {"names": list() | dict() as names}:
                    return names
    return None


def _each(entries: Iterable[tuple[str, Any]], to_mark: Callable[[str, Any], Mark]) -> list[Mark]:
    """Make a mark of each entry, or name all the faulty ones in one error."""
    marks, problems = [], []
    for origin, entry in entries:
        try:
            with _naming(origin):
                marks.append(to_mark(origin, entry))
        except ArcaError as error:
            problems.append(str(error))
    if problems:
        raise ArcaError(f"{len(problems):,} example boxes cannot be read. Mend or remove them.{listing(problems)}")
    return marks


@contextmanager
def _naming(origin: object) -> Iterator[None]:
    """Turn the errors that a faulty entry causes into a message that names it."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ArcaError(f"{origin}: {f'{error} is missing' if isinstance(error, KeyError) else error}") from None


def _numbers(values: Sequence[Any], count: int | None = None) -> list[float]:
    with suppress(TypeError, ValueError):
        numbers = [float(value) for value in values]
        if np.isfinite(numbers).all() and count in (None, len(numbers)):
            return numbers
    raise ValueError(f"{values!r:.80} should be {count or 'all'} numbers")


def _size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return a photo's stated size. labelImg writes zeros for a photo that it could not measure."""
    size = int(float(width or 0)), int(float(height or 0))
    return size if min(size) > 0 else None


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ArcaError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
