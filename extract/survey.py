"""Identifying and measuring the photo files that rows name."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike
from arca.cache.tables import Photos, strings
from arca.extract.annotations import Row
from arca.extract.coco import coco_id
from arca.extract.photos import UnreadablePhotoError, identify, reading

NOTE_SECONDS = 30
Stamp = tuple[int, int, int, bool]


class Entry(NamedTuple):
    name: str
    photo_id: str
    size: Sequence[int]
    stamp: Stamp


def stamp_photos(rows: Sequence[Row], folder: Path) -> dict[str, Stamp]:
    """Each photo's `Photos.stamps`, by name. All that are missing are reported: the folder may be the wrong one."""
    origins = {row.image: row.origin for row in reversed(rows)}
    # The data sets' boxes were drawn on the pixels as they are stored.
    published = {row.image for row in rows if row.published}
    stamps, problems = {}, []
    for name in dict.fromkeys(row.image for row in rows):
        try:
            path = os.path.join(folder, name)  # noqa: PTH118 - making a Path takes longer than the file's stamp
            stamps[name] = _stamp(path, upright=name not in published and coco_id(name) is None)
        except UnreadablePhotoError as error:
            problems.append(f"{error} ({origins[name]})" if origins[name] else str(error))
    if problems:
        raise ArcaError(
            f"{len(problems):,} of {len(origins):,} photos are missing. "
            f"Check --images, then add them or remove their rows.{listing(problems)}"
        )
    return stamps


def survey_photos(
    stamps: dict[str, Stamp], folder: Path, known: Photos | None = None, note: Callable[[Photos], None] | None = None
) -> tuple[Photos, dict[str, str]]:
    """The readable photos, and what is wrong with each other one. A file that is as in `known` is not opened.

    Hashing a large collection takes long, so `note` is given the newly identified photos now and then.
    """
    unchanged = {}
    if known:
        columns = known.names.tolist(), known.stamps.tolist(), known.ids.tolist(), known.sizes.tolist()
        unchanged = {(name, *stamp): (photo_id, size) for name, stamp, photo_id, size in zip(*columns, strict=True)}
    found, new, problems, noted_at = [], [], {}, time.perf_counter()
    for name, stamp in tqdm(stamps.items(), "survey", unit="photo", delay=2, leave=False):
        if (name, *stamp) in unchanged:
            found.append(Entry(name, *unchanged[name, *stamp], stamp))
            continue
        try:
            found.append(Entry(name, *identify(folder / name, upright=stamp[3]), stamp))
        except UnreadablePhotoError as error:
            problems[name] = str(error)
            continue
        new.append(found[-1])
        if note and time.perf_counter() - noted_at > NOTE_SECONDS:
            note(_table(new))
            new, noted_at = [], time.perf_counter()
    if note and new:
        note(_table(new))
    return _table(found), problems


def survey_photo(path: Path, known: Photos | None = None) -> Photos:
    """One photo, named by its whole path."""
    photos, problems = survey_photos({str(path.absolute()): _stamp(path, coco_id(str(path)) is None)}, Path(), known)
    for problem in problems.values():
        raise UnreadablePhotoError(problem)
    return photos


def _stamp(path: PathLike, upright: bool) -> Stamp:
    with reading(path):
        status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, upright


def _table(entries: Sequence[Entry]) -> Photos:
    names, ids, sizes, stamps = zip(*entries, strict=True) if entries else ((),) * 4
    return Photos(strings(names), strings(ids), np.array(sizes, np.int32), np.array(stamps, np.int64))
