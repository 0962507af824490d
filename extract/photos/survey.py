"""The survey identifies and measures the photo files that rows name, before any model sees them."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from arca.cache.errors import ArcaError, listing
from arca.cache.tables import Photos, strings
from arca.extract.annotations import Row
from arca.extract.photos.decoding import UnreadablePhotoError, decode_file, file_id, reading
from arca.extract.photos.fingerprints import THUMBNAIL_SIDE, are_known, fingerprint
from arca.extract.runtime.machine import MAX_WORKERS, count_cores

NOTE_SECONDS, PHOTOS_AT_ONCE = 30, 64
Stamp = tuple[int, int, int, bool]  # a file's length, its two dates, and whether to turn it as its EXIF says


class SurveyedPhoto(NamedTuple):
    """One row of the `Photos` table."""

    name: str
    photo_id: str
    size: Sequence[int]
    stamp: Stamp
    fingerprint: np.ndarray


def stamp_photos(rows: Sequence[Row], folder: Path) -> dict[str, Stamp]:
    """Return each photo's `Stamp`, by name. One error names all that are missing, as the folder may be wrong."""
    origins = {row.image: row.origin for row in reversed(rows)}
    # The data sets' boxes were drawn on the pixels as they are stored.
    published = {row.image for row in rows if row.published}
    stamps, problems = {}, []
    for name in dict.fromkeys(row.image for row in rows):
        try:
            path = os.path.join(folder, name)  # noqa: PTH118 - making a Path takes longer than the file's stamp
            with reading(path):
                status = os.stat(path)  # noqa: PTH116
            stamps[name] = status.st_size, status.st_mtime_ns, status.st_ctime_ns, name not in published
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
    """Return a table of the readable photos, and what is wrong with each other one.

    A file whose stamp is as in `known` is not opened. Hashing a large collection takes long, so `note` is given the
    newly identified photos now and then.
    """
    found: dict[str, SurveyedPhoto] = {}
    if known:
        columns = known.names.tolist(), known.ids.tolist(), known.sizes.tolist(), map(tuple, known.stamps.tolist())
        entries = zip(
            map(SurveyedPhoto, *columns, known.fingerprints, strict=True), are_known(known.fingerprints), strict=True
        )
        found = {each.name: each for each, is_whole in entries if is_whole and each.stamp == stamps.get(each.name)}
    pending = {name: stamp for name, stamp in stamps.items() if name not in found}
    new, problems, noted_at = [], {}, time.perf_counter()
    for name, outcome in tqdm(_identify_all(pending, folder), "survey", len(pending), False, unit="photo", delay=2):
        if isinstance(outcome, str):
            problems[name] = outcome
            continue
        found[name] = outcome
        new.append(outcome)
        if note and time.perf_counter() - noted_at > NOTE_SECONDS:
            note(_table(new))
            new, noted_at = [], time.perf_counter()
    if note and new:
        note(_table(new))
    return _table([found[name] for name in stamps if name in found]), problems


def identify(folder: Path, name: str, stamp: Stamp) -> SurveyedPhoto | str:
    """Hash, measure and fingerprint one photo, or else say what is wrong with it."""
    try:
        image, size, id_suffix = decode_file(folder / name, 4 * THUMBNAIL_SIDE, upright=stamp[3])
    except UnreadablePhotoError as error:
        return str(error)
    return SurveyedPhoto(name, file_id(folder / name) + id_suffix, size, stamp, fingerprint(image))


def _identify_all(stamps: Mapping[str, Stamp], folder: Path) -> Iterator[tuple[str, SurveyedPhoto | str]]:
    """Identify photos on all cores, and yield each name with its result."""
    names = list(stamps)
    with ThreadPoolExecutor(min(count_cores(), MAX_WORKERS) if names else 1) as pool:
        for start in range(0, len(names), PHOTOS_AT_ONCE):
            some = names[start : start + PHOTOS_AT_ONCE]
            yield from zip(some, pool.map(lambda name: identify(folder, name, stamps[name]), some), strict=True)


def _table(entries: Sequence[SurveyedPhoto]) -> Photos:
    names, ids, sizes, stamps, fingerprints = zip(*entries, strict=True) if entries else ((),) * 5
    measures = np.array(sizes, np.int32), np.array(stamps, np.int64), np.array(fingerprints, np.int8)
    return Photos(strings(names), strings(ids), *measures)
