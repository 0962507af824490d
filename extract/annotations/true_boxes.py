"""Making sure that annotated boxes belong to the photos at hand, and are given in pixels."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arca.cache.boxes import lists_to_xyxy, xyxy_to_xywh
from arca.cache.errors import ArcaError, listing
from arca.cache.outlines import Outline, encode_outlines
from arca.cache.tables import Photos
from arca.extract.annotations import Row
from arca.extract.runtime.collector import without_cycle_collection

logger = logging.getLogger(__name__)


MAX_OVERHANG = 0.1  # of the photo's side

UNITS = {100: "percent", 1000: "thousandths"}  # Label Studio has the first, and many language models the second
ODDS = 1e7  # against so many boxes lying in that corner by chance
REACH, FULL_REACH = 0.7, 0.97  # of the corner's side. Boxes in shares of the photo soon get that far
ROOMY = 1.5  # a photo with less than this many times the side proves little, unless the boxes stop right at it


@without_cycle_collection()
def align_boxes(rows: Sequence[Row], photos: Photos) -> list[Row]:
    """Return the rows with their boxes scaled to these photos. Boxes that do not fit are all named in one error."""
    sizes = dict(zip(photos.names.tolist(), map(tuple, photos.sizes.tolist()), strict=True))
    _require_pixels_by_file(rows, sizes)
    aligned, problems, resized = [], [], set()
    for row in rows:
        if not (row.boxes or row.segmentation) or row.image not in sizes:  # a photo without a size is unreadable
            aligned.append(row)
            continue
        width, height = size = sizes[row.image]
        if row.photo_size and row.photo_size != size:
            if not _same_shape(row.photo_size, size):
                problems.append(f"{row.origin}: {row.image} is {_by(size)}, and was annotated as {_by(row.photo_size)}")
                continue
            row = _scaled(row, np.divide(size, row.photo_size), size)
            resized.add(row.image)
        for x, y, w, h in row.boxes:
            if max(-x / width, -y / height, (x + w) / width - 1, (y + h) / height - 1) > MAX_OVERHANG:
                problems.append(f"{row.origin}: bbox {[x, y, w, h]} on {row.image}, which is {_by(size)}")
        if row.segmentation and not row.published and (misfit := _misfit(row.outlines, size)):
            problems.append(f"{row.origin}: {misfit} on {row.image}, which is {_by(size)}")
        aligned.append(row)
    if problems:
        raise ArcaError(
            f"{len(problems):,} boxes do not fit their photo. Use the photos that they were drawn on, and give "
            f"x, y, width, height in the photo's pixels.{listing(problems)}"
        )
    if resized:
        logger.warning(f"{len(resized):,} photos are resized copies of those annotated. Their boxes are scaled to fit.")
    return aligned


def _scaled(row: Row, scales: np.ndarray, size: tuple[int, int]) -> Row:
    """Scale a row's boxes and polygons along x and y. Run lengths state their own size, and stay as they are."""

    def scale(coordinates: Sequence[float]) -> Any:
        return (np.reshape(coordinates, (-1, 2)) * scales).ravel().tolist()

    outlines = [each if isinstance(each, dict) else list(map(scale, each)) for each in row.outlines]
    bboxes = tuple(map(scale, row.boxes)) or row.bboxes
    return replace(row, bbox=None, bboxes=bboxes, segmentation=encode_outlines(outlines), photo_size=size)


def _misfit(outlines: Sequence[Outline], size: tuple[int, int]) -> str | None:
    """Describe the first outline that cannot belong to a photo of this size."""
    for outline in outlines:
        if isinstance(outline, dict):
            height, width = outline["size"]
            if not _same_shape((width, height), size):
                return f"a segmentation of {_by((width, height))}"
            continue
        points = np.concatenate(outline).reshape(-1, 2)
        if points.max() <= 1.01:
            return "a segmentation in fractions"
        if np.abs(points / size - 0.5).max() > 0.5 + MAX_OVERHANG:
            return f"a segmentation from {points.min(0).tolist()} to {points.max(0).tolist()}"
    return None


def _require_pixels_by_file(rows: Sequence[Row], sizes: Mapping[str, tuple[int, ...]]) -> None:
    """Apply `require_pixels` to each file and to each of its splits, as each may come from another tool.

    A file that gives its photos' sizes is believed.
    """
    groups = defaultdict(list)
    for row in rows:
        if not row.photo_size and row.boxes and row.image in sizes:
            groups[row.file].append(row)
            groups[f"the split '{row.split}' of {row.file}"].append(row)
    for source, group in groups.items():
        boxes = lists_to_xyxy([row.boxes for row in group])
        require_pixels(boxes.values, np.array([sizes[row.image] for row in group])[boxes.owners], source)


def _same_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Tell whether two sizes have the same aspect, up to a pixel's rounding in the smaller."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def _by(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]}"


def require_pixels(boxes_xyxy: np.ndarray, photo_sizes: np.ndarray, source: object) -> None:
    """Refuse [B, 4] boxes that seem to be in percent or thousandths of their photos, whose sizes are [B, 2].

    No single box can show that. Together, such boxes fill the top left corner of much larger photos, and never leave
    it.
    """
    has_box = ~np.isnan(boxes_xyxy[:, 0])
    boxes_xyxy, as_given = boxes_xyxy[has_box], xyxy_to_xywh(boxes_xyxy[has_box])
    may_be_corners = (as_given[:, 2:] > as_given[:, :2]).all()
    for corners in [boxes_xyxy, as_given] if may_be_corners else [boxes_xyxy]:
        for side, unit in UNITS.items():
            if _fill_corner(corners / side, photo_sizes[has_box] / side):
                raise ArcaError(
                    f"The boxes in {source} look like {unit} of the photo: the numbers of all {len(corners):,} stay "
                    f"within {side}, on much larger photos. Give x, y, width, height in pixels."
                )


def _fill_corner(boxes_xyxy: np.ndarray, photo_sizes: np.ndarray) -> bool:
    """Tell whether boxes fill the corner and keep to it beyond chance. Boxes and sizes are in units of its side."""
    reach = boxes_xyxy[:, 2:].max(0, initial=0)
    if reach.min() < REACH or reach.max() > 1.05:
        return False
    room = photo_sizes[np.unique(boxes_xyxy, axis=0, return_index=True)[1]]
    stops_at_side = reach.min() > FULL_REACH and reach.max() < 1.002
    telling = room[room > 1.05] if stops_at_side else room[room.min(1) >= ROOMY]
    return bool(np.log(telling).sum() > np.log(ODDS))
