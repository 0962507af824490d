"""YOLO's format: a folder with the classes in data.yaml, and a text file for each photo."""

import hashlib
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import yaml

from arca.cache.boxes import xywh_to_xyxy
from arca.cache.errors import ArcaError, listing
from arca.cache.files import file_digest
from arca.evaluate.labels.content import Label, LabelledBox, Labels
from arca.evaluate.labels.files import REMEDY, needing_room, publishing
from arca.evaluate.prediction.masks import to_polygon
from arca.extract.photos.finding import plain_path

CLASSES_FILE = "data.yaml"
LEDGER = ".written-by-arca"  # has a line with the name and the digest of each file, by which edits are told


def write_yolo(folder: Path, labels: Labels) -> None:
    """Replace the labels in a folder that has passed `require_own_labels`. data.yaml comes last."""
    for name in _label_files(folder):
        (folder / name).unlink()
    folder.mkdir(parents=True, exist_ok=True)
    with needing_room(folder), (folder / LEDGER).open("w", encoding="ascii") as ledger:
        for name, text in _contents(labels):
            if os.path.lexists(folder / name):  # in a linked folder, where the search for label files does not go
                raise ArcaError(f"{folder / name} exists. {REMEDY}")
            # The entry comes first, so that no file is ever taken for the user's after a kill.
            print(json.dumps([name, hashlib.sha256(text.encode()).hexdigest()]), file=ledger, flush=True)
            with publishing(folder / name, durably=False) as file:
                file.write(text.encode())
    if hasattr(os, "sync"):  # One wait for the disk serves all the files.
        os.sync()


def require_own_labels(folder: Path) -> None:
    """Refuse a folder with any label file that `label` did not write, or that has been edited. Other files may stay."""
    if folder.exists() and not folder.is_dir():
        raise ArcaError(f"{folder} is a file, and YOLO's labels need a folder. {REMEDY}")
    digests = {}
    with suppress(FileNotFoundError, ValueError, TypeError), (folder / LEDGER).open("rb") as ledger:
        for name, digest in map(json.loads, ledger):
            digests[name] = digest
    if foreign := [name for name in _label_files(folder) if digests.get(name) != file_digest(folder / name)]:
        raise ArcaError(f"{folder} has files that are not predictions as `label` left them. {REMEDY}{listing(foreign)}")


def require_distinct_names(photos: Iterable[str]) -> None:
    """Refuse photos that would share a label file, even if only on a disk that disregards letter case."""
    by_file = defaultdict(list)
    for photo in photos:
        by_file[plain_path(_file_of(photo))].append(photo)
    if clashes := [" and ".join(names) for names in by_file.values() if len(names) > 1]:
        raise ArcaError(
            "YOLO names a label file after its photo's stem, which these share. Rename them, or choose another "
            f"--format.{listing(clashes)}"
        )


def _label_files(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in (*folder.glob(CLASSES_FILE), *folder.rglob("*.txt"))]


def _file_of(photo: str) -> str:
    """Name a photo's label file. It mirrors the photo's subfolders, unless those would lead out of the folder."""
    path = PureWindowsPath(photo)  # which knows both kinds of slash, and drives
    inside = path.name if path.anchor or ".." in path.parts else photo
    return str(PurePosixPath(inside).with_suffix(".txt"))


def _contents(labels: Labels) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text. A photo without a match has an empty file, which makes it a negative."""
    for own in labels.by_photo():
        lines = dict.fromkeys(_line(label, box) for label in own for box in label.boxes)  # phrases may share both
        yield _file_of(own[0].image), "".join(lines)
    classes = {"nc": len(labels.classes), "names": dict(enumerate(labels.classes))}
    yield CLASSES_FILE, yaml.safe_dump(classes, allow_unicode=True, sort_keys=False, width=math.inf)


def _line(label: Label, box: LabelledBox) -> str:
    """Give the class, and then the box's centre and sides or the mask's polygon, as fractions of the photo."""
    x, y, width, height = box.bbox
    points = _outline(box) if box.mask else np.array([[x + width / 2, y + height / 2], [width, height]])
    fractions: Sequence[float] = (points / label.size).ravel().tolist()
    return f"{label.category} {' '.join(f'{each:.6f}' for each in fractions)}\n"


def _outline(box: LabelledBox) -> np.ndarray:
    """Return the mask's polygon, or the box's corners if the mask is empty. Readers refuse a mixture of both forms."""
    if box.mask and len(polygon := to_polygon(box.mask)):
        return polygon
    return xywh_to_xyxy(np.array(box.bbox))[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
