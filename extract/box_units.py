"""Telling boxes in percent, and in other shares of the photo, from boxes in pixels. No single box can show it."""

import numpy as np

from arca.cache import ArcaError

UNITS = {100: "percent", 1000: "thousandths"}  # Label Studio has the first, and many language models the second
ODDS = 1e7  # against so many boxes lying in that corner by chance
REACH = 0.7  # of the corner's side, which boxes in shares of the photo soon get to
ROOMY = 1.5  # a photo with less than this many times the side proves little


def require_pixels(boxes_xyxy: np.ndarray, photo_sizes: np.ndarray, source: object) -> None:
    """Refuse [B, 4] boxes that fill the top left 100 x 100 pixels of much larger [B, 2] photos, and never leave it."""
    has_box = ~np.isnan(boxes_xyxy[:, 0])
    reach = boxes_xyxy[has_box, 2:].max(0, initial=0)
    for side, unit in UNITS.items():
        if REACH * side < reach.min() and reach.max() < 1.05 * side:
            distinct = np.unique(boxes_xyxy[has_box], axis=0, return_index=True)[1]
            room = photo_sizes[has_box][distinct] / side
            if np.log(room[room.min(1) >= ROOMY]).sum() > np.log(ODDS):
                raise ArcaError(
                    f"The boxes in {source} look like {unit} of the photo: all {has_box.sum():,} lie within {side} "
                    "pixels of the top left corner of much larger photos. Give x, y, width, height in pixels."
                )
