"""Decoding a photo as a person would see it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike, file_digest
from arca.cache.tables import Photos
from arca.extract.photos.formats import MAX_PIXELS, bits_in_use, deep_values, in_8_bits, opened, to_rgb

TO_UPRIGHT = {  # by EXIF orientation. From 5 on, width and height change places
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
DECODED_SIDE = 1024  # a larger JPEG is decoded at a fraction of its size, but no smaller than this
AS_STORED = "-as-stored"  # ends the id of a photo whose EXIF rotation is disregarded
STRETCHED = "-stretched"  # is in the id of a 16-bit photo that uses fewer bits


class UnreadablePhotoError(ArcaError):
    pass


class Decoded(NamedTuple):
    image: Image.Image  # in RGB; of a large JPEG, a smaller copy
    size: tuple[int, int]  # the photo's own width and height
    id_suffix: str  # tells this reading of the file from others, whose features would differ


def load_surveyed(photos: Photos, row: int, folder: Path, long_side: int = 0) -> Image.Image:
    """A surveyed photo, turned as it was when it was measured."""
    return load_photo(folder / photos.names[row], long_side, not photos.ids[row].endswith(AS_STORED))


def require_present(photos: Photos, folder: Path) -> None:
    if absent := [folder / name for name in photos.names.tolist() if not (folder / name).is_file()]:
        raise ArcaError(f"{len(absent):,} of {len(photos):,} photos are missing. Check --images.{listing(absent)}")


def load_unchanged(photos: Photos, row: int, folder: Path, long_side: int = 0) -> Image.Image:
    """A photo of a cache, long after it was surveyed."""
    if not photos.ids[row].startswith(file_id(path := folder / photos.names[row])):
        raise ArcaError(f"{path} has changed since it was extracted. Run extract-features again.")
    return load_surveyed(photos, row, folder, long_side)


def load_photo(path: Path, long_side: int = 0, upright: bool = True) -> Image.Image:
    """The photo in RGB. A large JPEG comes back smaller, but at least `long_side` long."""
    return decode_file(path, max(long_side, DECODED_SIDE), upright).image


def decode_file(path: Path, long_side: int, upright: bool = True) -> Decoded:
    with reading(path), path.open("rb") as file:
        return decode(file, long_side, upright)


def decode(file: BinaryIO, long_side: int, upright: bool = True) -> Decoded:
    with opened(file) as stored:
        (width, height), shrink = stored.size, long_side / max(stored.size)
        stored.draft(None, (math.ceil(width * shrink), math.ceil(height * shrink)))
        if (values := deep_values(stored, file)) is None:
            image, suffix = to_rgb(stored), ""
        else:
            bits = bits_in_use(values)
            image, suffix = to_rgb(in_8_bits(values, bits)), STRETCHED if bits < 16 else ""
        orientation = _orientation(stored)
    if orientation not in TO_UPRIGHT:
        return Decoded(image, (width, height), suffix)
    if not upright:
        return Decoded(image, (width, height), suffix + AS_STORED)
    return Decoded(
        image.transpose(TO_UPRIGHT[orientation]), (height, width) if orientation >= 5 else (width, height), suffix
    )


def as_displayed(image: Image.Image) -> Image.Image:
    """Upright and in RGB. ImageOps.exif_transpose rewrites all tags, and so fails on any that a camera got wrong."""
    orientation = _orientation(image)
    return to_rgb(image.transpose(TO_UPRIGHT[orientation]) if orientation in TO_UPRIGHT else image)


def file_id(path: Path) -> str:
    """A photo's id, before any suffix."""
    return file_digest(path)[:32]


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in TO_UPRIGHT and image.format != "TIFF" else 1  # Pillow turns a TIFF itself


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhotoError(f"{path}: not in an image format that Pillow reads") from error
    except Image.DecompressionBombError as error:
        raise UnreadablePhotoError(f"{path}: more than {MAX_PIXELS:,} pixels; use a smaller copy") from error
    except Exception as error:  # Pillow's decoders raise all kinds
        raise UnreadablePhotoError(
            f"{path}: {getattr(error, 'strerror', None) or str(error) or 'it is closed or damaged'}"
        ) from error
