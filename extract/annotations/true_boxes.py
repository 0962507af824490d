"""Making sure that annotated boxes belong to the photos at hand."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from arca.cache.boxes import xywh_to_xyxy
from arca.cache.errors import ArcaError, listing
from arca.cache.tables import Photos
from arca.extract.annotations import Row, without_cycle_collection
from arca.extract.annotations.box_units import require_pixels

logger = logging.getLogger(__name__)

MAX_OVERHANG = 0.1  # of the photo's side


@without_cycle_collection()
def align_boxes(rows: Sequence[Row], photos: Photos) -> list[Row]:
    """The rows, with their boxes in these photos' pixels. Where that cannot be, all such rows are reported."""
    sizes = dict(zip(photos.names.tolist(), map(tuple, photos.sizes.tolist()), strict=True))
    _require_pixels(rows, sizes)
    aligned, problems, resized = [], [], set()
    for row in rows:
        if row.image not in sizes:  # unreadable
            aligned.append(row)
            continue
        width, height = size = sizes[row.image]
        if row.bbox and row.photo_size and row.photo_size != size:
            if not _same_shape(row.photo_size, size):
                problems.append(f"{row.origin}: {row.image} is {_by(size)}, and was annotated as {_by(row.photo_size)}")
                continue
            scales = 2 * [width / row.photo_size[0], height / row.photo_size[1]]
            x, y, w, h = (value * scale for value, scale in zip(row.bbox, scales, strict=True))
            row = replace(row, bbox=(x, y, w, h), photo_size=size)
            resized.add(row.image)
        if row.bbox:
            x, y, w, h = row.bbox
            if max(-x / width, -y / height, (x + w) / width - 1, (y + h) / height - 1) > MAX_OVERHANG:
                problems.append(f"{row.origin}: bbox {list(row.bbox)} on {row.image}, which is {_by(size)}")
        aligned.append(row)
    if problems:
        raise ArcaError(
            f"{len(problems):,} boxes do not fit their photo. Use the photos that they were drawn on, and give "
            f"x, y, width, height in the photo's pixels.{listing(problems)}"
        )
    if resized:
        logger.warning(f"{len(resized):,} photos are resized copies of those annotated. Their boxes are scaled to fit.")
    return aligned


def _require_pixels(rows: Sequence[Row], sizes: Mapping[str, tuple[int, ...]]) -> None:
    """Each file may come from another tool, and so may each split. A file that gives its photos' sizes is believed."""
    groups = defaultdict(list)
    for row in rows:
        if row.bbox and not row.photo_size and row.image in sizes:
            groups[row.file].append(row)
            groups[f"the split '{row.split}' of {row.file}"].append(row)
    for source, group in groups.items():
        boxes_xyxy = xywh_to_xyxy(np.array([row.bbox for row in group]))
        require_pixels(boxes_xyxy, np.array([sizes[row.image] for row in group]), source)


def _same_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Up to a pixel's rounding in the smaller."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def _by(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]}"
