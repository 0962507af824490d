"""A framing turns photos into a model's input. The stock processors crop, or pad to the batch, which moves boxes."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image

from arca.cache.records import Record

Size = tuple[int, int]  # width and height
Arrays = tuple[np.ndarray, ...]


def fitted_size(photo: Image.Image, long_side: int, multiple: int = 1) -> Size:
    """Return the photo's size at this long side, with both sides rounded to a multiple, such as a patch's size."""
    width, height = (multiple * max(1, round(side * long_side / max(photo.size) / multiple)) for side in photo.size)
    return width, height


class Resized(Record):
    """The base of the framings that only resize a photo, to the `size` that they choose for it."""

    @abstractmethod
    def size(self, photo: Image.Image) -> Size:
        """Return the width and height of the model's input for this photo."""

    def inputs(self, photos: Sequence[Image.Image]) -> Arrays:
        """Return the [P, height, width, 3] bytes of photos that share a `size`."""
        return (np.stack([resized(photo, self.size(photo)) for photo in photos]),)


class Fitted(Resized):
    """This framing keeps the photo's aspect, so the input's shape varies."""

    long_side: int
    multiple: int = 1

    def size(self, photo: Image.Image) -> Size:
        return fitted_size(photo, self.long_side, self.multiple)


class Squeezed(Resized):
    """This framing stretches the photo to one shape, for a model that was trained that way."""

    width: int
    height: int

    def size(self, photo: Image.Image) -> Size:
        return self.width, self.height


class AsGiven(Resized):
    """This framing leaves the size to the caller, for a model that takes any."""

    def size(self, photo: Image.Image) -> Size:
        return photo.size


class Letterboxed(Record):
    """This framing keeps the photo's aspect on a grey square, in its centre or its top left corner."""

    side: int
    centred: bool
    grey: int

    def size(self, photo: Image.Image) -> Size:
        return self.side, self.side

    def inputs(self, photos: Sequence[Image.Image]) -> Arrays:
        """Return the squares' [P, side, side, 3] bytes, and each photo's place on its square as [P, 4] x, y, w, h."""
        squares = np.full((len(photos), self.side, self.side, 3), self.grey, np.uint8)
        places_xywh = np.empty((len(photos), 4), np.float32)
        for row, photo in enumerate(photos):
            width, height = fitted_size(photo, self.side)
            x, y = ((self.side - width) // 2, (self.side - height) // 2) if self.centred else (0, 0)
            squares[row, y : y + height, x : x + width] = resized(photo, (width, height))
            places_xywh[row] = x, y, width, height
        return squares, places_xywh


Framing = Fitted | Squeezed | Letterboxed | AsGiven


def resized(photo: Image.Image, size: Size) -> np.ndarray:
    return np.asarray(photo.resize(size, Image.Resampling.BILINEAR))
