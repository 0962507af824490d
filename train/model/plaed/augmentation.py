"""Flips and crops that leave a phrase true. Boxes are fractions of the photo."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

SIDES = {f"{side}{ending}" for side in ("left", "right") for ending in ("", "most", "hand")}
MIRRORED = {word: word.replace("left", "right") if "left" in word else word.replace("right", "left") for word in SIDES}
# A crop would change what these mean.
CLOCK = {"clock", "oclock"}
ORDINALS = {"first", "second", "third", "last", "1st", "2nd", "3rd"}
REGIONS = {"top", "bottom", "upper", "lower", "middle", "center", "centre", "corner", "edge", "side"}
PLACES = SIDES | CLOCK | ORDINALS | REGIONS
AFTER_DIRECTLY = {"above", "behind", "below", "beside", "by", "in", "next", "under"}  # as in "right behind the dog"
CROP_SHARE, MOST_CUT = 0.5, 0.25  # the latter from each side


class View(NamedTuple):
    """A crop of a photo, which may be mirrored."""

    crop_xyxy: tuple[float, float, float, float]
    mirrored: bool

    def of(self, photo: Image.Image, side: int) -> Image.Image:
        """Cut this view out of a photo, squeezed to a square so that no padding is needed."""
        x1, y1, x2, y2 = np.multiply(self.crop_xyxy, 2 * photo.size).tolist()
        picture = photo.resize((side, side), Image.Resampling.BILINEAR, (x1, y1, x2, y2))
        return ImageOps.mirror(picture) if self.mirrored else picture


WHOLE = View((0, 0, 1, 1), mirrored=False)


def augment(
    words: Sequence[str], box_xyxy: np.ndarray, random: np.random.Generator
) -> tuple[View, Sequence[str], np.ndarray]:
    """Draw a view of the photo that has all of the box in it, and return it with the phrase and the box to match."""
    start, end = np.zeros(2), np.ones(2)
    if random.random() < CROP_SHARE and PLACES.isdisjoint(words):
        start = random.random(2) * box_xyxy[:2].clip(0, MOST_CUT)
        end = 1 - random.random(2) * (1 - box_xyxy[2:]).clip(0, MOST_CUT)
    x1, y1, x2, y2 = (box_xyxy - np.tile(start, 2)) / np.tile(end - start, 2)
    view = View((start[0], start[1], end[0], end[1]), mirrored=random.random() < 0.5 and _can_be_mirrored(words))
    if view.mirrored:
        return view, [MIRRORED.get(word, word) for word in words], np.array([1 - x2, y1, 1 - x1, y2])
    return view, words, np.array([x1, y1, x2, y2])


def _can_be_mirrored(words: Sequence[str]) -> bool:
    means_directly = any(first == "right" and second in AFTER_DIRECTLY for first, second in pairwise(words))
    return CLOCK.isdisjoint(words) and not means_directly
