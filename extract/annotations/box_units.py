"""Telling boxes in percent, and in other shares of the photo, from boxes in pixels. No single box can show it."""

import numpy as np

from arca.cache import ArcaError
from arca.cache.boxes import xyxy_to_xywh

UNITS = {100: "percent", 1000: "thousandths"}  # Label Studio has the first, and many language models the second
ODDS = 1e7  # against so many boxes lying in that corner by chance
REACH, FULL_REACH = 0.7, 0.97  # of the corner's side. Boxes in shares of the photo soon get that far
ROOMY = 1.5  # a photo with less than this many times the side proves little, unless the boxes stop right at it


def require_pixels(boxes_xyxy: np.ndarray, photo_sizes: np.ndarray, source: object) -> None:
    """Refuse [B, 4] boxes that fill the top left 100 x 100 pixels of much larger [B, 2] photos, and never leave it."""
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
    """Both are in units of the corner's side."""
    reach = boxes_xyxy[:, 2:].max(0, initial=0)
    if reach.min() < REACH or reach.max() > 1.05:
        return False
    room = photo_sizes[np.unique(boxes_xyxy, axis=0, return_index=True)[1]]
    stops_at_side = reach.min() > FULL_REACH and reach.max() < 1.002
    telling = room[room > 1.05] if stops_at_side else room[room.min(1) >= ROOMY]
    return bool(np.log(telling).sum() > np.log(ODDS))
