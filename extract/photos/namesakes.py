"""Telling, without the photos, which names in two files mean the same one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from arca.cache import ArcaError
from arca.extract.annotations import Row
from arca.extract.coco import coco_id
from arca.extract.photos.finding import name_key, plain_path

OF_COCOS_DOWNLOADS = re.compile(r"coco|(train|val|test)20\d\d", re.IGNORECASE)
OTHER_PHOTO, OTHER_DOWNLOAD, OTHER_DEPTH, OTHER_SPELLING, SAME = 0, 1, 2, 1000, 1001


def full_name(row: Row) -> str:
    """With its folder, where the name starts from the annotation file's own."""
    return os.path.abspath(os.path.join(row.folder, row.image)) if row.folder else row.image  # noqa: PTH100, PTH118


def pair_names(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, list[str]]:
    """For each of our names, those of theirs that mean it. Each must be the other's closest."""
    pairs: dict[str, list[str]] = {name: [] for name in ours}
    by_file, by_folder = defaultdict(list), defaultdict(list)
    for name in pairs:
        by_file[name_key(name)].append(name)
        by_folder[name_key(name), plain_path(name).parent.name].append(name)
    for name in theirs:
        if name in pairs:
            pairs[name].append(name)
            continue
        # Frames of many videos share their file names, so those in a folder of the same name are tried first.
        key = name_key(name)
        for meant in _closest(name, by_folder[key, plain_path(name).parent.name]) or _closest(name, by_file[key]):
            pairs[meant].append(name)
    return {name: found if len(found) < 2 else _closest(name, found) for name, found in pairs.items()}


def _closest(name: str, others: Sequence[str]) -> list[str]:
    closeness = {other: _closeness(name, other) for other in others}
    most = max(closeness.values(), default=OTHER_PHOTO)
    closest = [other for other in others if closeness[other] == most != OTHER_PHOTO]
    if any(_closeness(closest[0], other) == OTHER_PHOTO for other in closest):
        raise ArcaError(f"The photo {name} could be {' or '.join(closest[:3])}. Name it with its folder.")
    return closest


def _closeness(first: str, second: str) -> int:
    """Of two names with one `name_key`. A user's own name keeps its folders: thumbs/1.jpg is not 1.jpg."""
    one, other = plain_path(first), plain_path(second)
    if one == other:
        return SAME if first == second else OTHER_SPELLING
    shorter, longer = sorted((one.parent.parts, other.parent.parts), key=len)
    is_coco = coco_id(first) is not None
    if longer[len(longer) - len(shorter) :] == shorter and (is_coco or one.is_absolute() or other.is_absolute()):
        return OTHER_DEPTH + len(shorter)
    is_download = one.name != other.name or any(map(OF_COCOS_DOWNLOADS.search, (one.name, *shorter[-1:], *longer[-1:])))
    return OTHER_DOWNLOAD if is_coco and is_download else OTHER_PHOTO
