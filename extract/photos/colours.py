"""The colours within each anchor's box, by name. Frozen models are trained to disregard colour, and people use it."""

from functools import cache

import numpy as np
from PIL import Image

from arca.cache.arrays import Array, library_of
from arca.cache.tables import COLOURS, REGIONS
from arca.extract.experts.pooling import pool
from arca.extract.fuzzy import above
from arca.extract.runtime.framing import Fitted

THUMBNAIL = Fitted(long_side=128)  # the copy of a photo whose pixels are named
LEVELS = 32  # per channel, in the table of names
WITHIN_BOX = {  # x1, y1, x2, y2 as fractions of the box; the torso's y is from the chest
    "core": (0.2, 0.15, 0.8, 0.85),
    "torso": (0.25, -0.17, 0.75, 0.17),
    "legs": (0.25, 0.5, 0.75, 0.85),
    "head": (0.25, 0.0, 0.75, 0.17),
}


def colour_shares(photo: Image.Image, boxes_xyxy: np.ndarray) -> np.ndarray:
    """Measure each named colour's share in each region of each box, as [K, REGIONS, COLOURS].

    The [K, 4] boxes are fractions of the photo.
    """
    (thumbnails,) = THUMBNAIL.inputs([photo])
    return thumbnail_shares(thumbnails[0], boxes_xyxy, photo.height / photo.width).astype(np.float16)


def thumbnail_shares(pixels: Array, boxes_xyxy: Array, photo_aspect: float | Array) -> Array:
    """Do as `colour_shares` does, given the thumbnail's [height, width, 3] bytes."""
    xp = library_of(pixels)
    red, green, blue = xp.moveaxis(xp.asarray(pixels, dtype=xp.int64) // (256 // LEVELS), 2, 0)
    regions = _regions(boxes_xyxy, photo_aspect)
    shares = pool(xp.asarray(_names_table())[red, green, blue], regions.reshape(-1, 4))
    return shares.reshape(-1, len(REGIONS), len(COLOURS))


def _regions(boxes_xyxy: Array, photo_aspect: float | Array) -> Array:
    """Return each box's regions as [K, REGIONS, 4]. They keep to its middle, as its edges are mostly background."""
    xp = library_of(boxes_xyxy)
    corners, sides = boxes_xyxy[:, None, :2], boxes_xyxy[:, None, 2:] - boxes_xyxy[:, None, :2]
    within = xp.asarray(np.array([WITHIN_BOX[region] for region in REGIONS]))
    is_from_chest = xp.asarray(np.outer([region == "torso" for region in REGIONS], [0.0, 1.0, 0.0, 1.0]))
    # The less slender a person's box, the less of the body it shows, and the lower in it the chest is.
    chest = (0.85 * sides[..., :1] / (sides[..., 1:] * photo_aspect)).clip(0.36, 0.7)
    return xp.tile(corners, (2,)) + (within + is_from_chest * chest) * xp.tile(sides, (2,))


@cache
def _names_table() -> np.ndarray:
    """Return a table of [red, green, blue, COLOURS] that says how well each name fits each colour, from 0 to 1."""
    levels = np.indices((LEVELS,) * 3).reshape(3, 1, -1).transpose(1, 2, 0)
    swatches = Image.fromarray(((levels + 0.5) * 256 / LEVELS).astype(np.uint8))
    hue, saturation, value = np.asarray(swatches.convert("HSV"))[0].T / 255
    names = _name(360 * hue, saturation, value)
    return np.stack([names[colour] for colour in COLOURS], 1, dtype=np.float32).reshape(*(LEVELS,) * 3, -1)


def _name(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> dict[str, np.ndarray]:
    """Rate how well each colour's name fits, given the hue in degrees, and saturation and value from 0 to 1."""

    def hues(first: float, last: float) -> np.ndarray:
        return colourful * above((last - first) / 2, np.abs((hue - (first + last) / 2 + 180) % 360 - 180), 3)

    chroma = saturation * value
    colourful = above(chroma, 0.11, 0.025) * above(saturation, 0.17, 0.04)
    dark, lit, light = above(0.27, value, 0.04), above(value, 0.53, 0.06), above(value, 0.69, 0.06)
    strong, reds, magentas = above(saturation, 0.52, 0.05), hues(-15, 12), hues(305, 345)
    orange, yellow = hues(12, 38) * above(chroma, 0.52, 0.05), hues(38, 68) * above(chroma, 0.33, 0.05)
    earthy = hues(12, 38) + hues(38, 68) - orange - yellow
    tan = earthy * lit * above(0.62, saturation, 0.05)
    return {
        "black": (1 - colourful) * dark,
        "white": (1 - colourful) * light,
        "gray": (1 - colourful) * (1 - dark) * (1 - light),
        "red": (reds + magentas * (1 - lit)) * strong,
        "orange": orange,
        "yellow": yellow,
        "green": hues(68, 175),
        "blue": hues(175, 255),
        "purple": hues(255, 305) + magentas * (1 - lit) * (1 - strong),
        "pink": magentas * lit + reds * (1 - strong) * light,
        "brown": earthy - tan + reds * (1 - strong) * (1 - light),
        "tan": tan,
    }
