"""The forms in which `Grounder` takes a photo, and bringing them all to one."""

import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile

from arca.cache import ArcaError
from arca.cache.files import PathLike, digest
from arca.cache.settings import FeatureSettings
from arca.cache.tables import AnchorFeatures, Anchors, Photos, strings, unknown_fingerprints
from arca.extract.photos.decoding import as_displayed, decode, reading

if TYPE_CHECKING:
    from arca.extract.sam import Encoding

UNNAMED = "The image"
PILLOW_LOCK = threading.Lock()  # threads may share an image, and Pillow decodes it on first use


@dataclass(frozen=True)
class EncodedPhoto:
    """A photo with the frozen models' features for it. A `Grounder` takes it in place of the photo."""

    image: Image.Image  # as displayed; of a large JPEG, a smaller copy
    size: tuple[int, int]  # the photo's own width and height
    entry: Photos  # the one row that a cache would hold for it
    anchors: Anchors | None  # None for a fine-tuned run, which has no frozen models
    experts: Sequence[AnchorFeatures]
    features: FeatureSettings
    for_masks: Encoding | None = None  # the segmenter's, if masks were asked for


Content = bytes | bytearray | memoryview
RawPhoto = PathLike | Content | IO[bytes] | Image.Image | np.ndarray
Photo = RawPhoto | EncodedPhoto


class DecodedPhoto(NamedTuple):
    """A photo as displayed, with the row that a cache would hold for it."""

    image: Image.Image
    entry: Photos


class Snapshot(NamedTuple):
    """A copy of a photo's file or pixels, which stays as it is when its source moves on to the next frame."""

    name: str  # for messages
    content: bytes | Image.Image

    @classmethod
    def of(cls, photo: RawPhoto) -> Snapshot:
        if isinstance(photo, str | os.PathLike):
            with reading(photo):
                return cls(str(photo), Path(photo).read_bytes())
        if isinstance(photo, Content):
            return cls(UNNAMED, bytes(photo))
        if isinstance(photo, np.ndarray):
            return cls(UNNAMED, as_displayed(_from_array(photo)))
        if isinstance(photo, Image.Image):
            with PILLOW_LOCK, reading(UNNAMED):
                if not min(photo.size):
                    raise ValueError("it has no pixels")
                return cls(UNNAMED, _unread_file(photo) or as_displayed(photo))
        if not hasattr(photo, "read"):
            raise ArcaError(
                f"A photo should be a path, bytes, an open file, a PIL image or an array, not {type(photo).__name__}."
            )
        name = str(getattr(photo, "name", None) or UNNAMED)
        with reading(name):
            return cls(name, _whole(photo))

    @property
    def nbytes(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else 3 * self.content.width * self.content.height

    def photo_id(self) -> str:
        content = self.content
        return digest([content] if isinstance(content, bytes) else [str(content.size), content.tobytes()])

    def decoded(self, photo_id: str, long_side: int) -> DecodedPhoto:
        """Decode the photo. A large JPEG is reduced, to no less than `long_side`."""
        if isinstance(self.content, bytes):
            with reading(self.name):
                image, size, _ = decode(BytesIO(self.content), long_side)
        else:
            image, size = self.content, self.content.size
        names, ids = strings([ascii(self.name)]), strings([photo_id])
        return DecodedPhoto(image, Photos(names, ids, np.array([size]), np.zeros((1, 0)), unknown_fingerprints(1)))


def is_many(photos: Any) -> bool:
    """Tell an iterable of photos from one photo. Paths, bytes, files and pixels can be iterated over as well."""
    if isinstance(photos, np.ndarray):
        return photos.ndim == 4 or (photos.ndim == 1 and photos.dtype.kind in "OTU")  # frames, or paths
    is_one = isinstance(photos, str | Content) or hasattr(photos, "read") or hasattr(photos, "__dlpack__")  # a tensor
    return isinstance(photos, Iterable) and not is_one


def _whole(file: IO[bytes]) -> bytes:
    """Read an open file from its start if it can go there, as Pillow does."""
    if hasattr(file, "encoding"):
        raise ValueError('it is open as text; open it with "rb"')
    with suppress(AttributeError):  # Not every file can say, such as a member of a streamed tar archive.
        if file.seekable():
            file.seek(0)
    return bytes(file.read())


def _unread_file(image: Image.Image) -> bytes | None:
    """Return the file behind an image that is just as `Image.open` gave it, or None for any other image.

    Decoding that file here gives exactly the pixels that its path would give.
    """
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and image.fp) or image.tell() or image.decoderconfig:
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    content = image.fp.read()
    image.fp.seek(position)
    return content


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = (255 * array).round().astype(np.uint8)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)] or not array.size:
        raise ArcaError(
            "An array should be height x width x 3 in RGB, as uint8 or as floats from 0 to 1. "
            f"This one is {' x '.join(map(str, array.shape))}, as {array.dtype}."
        )
    return Image.fromarray(array)
