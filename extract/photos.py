"""Decoding a photo as a person would see it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike, file_digest
from arca.cache.tables import Photos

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
MAX_PIXELS = 400_000_000

if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below a phone's 200 megapixels. It refuses at twice this value
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)


class UnreadablePhotoError(ArcaError):
    pass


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
    with reading(path), Image.open(path) as image:
        shrink = max(long_side, DECODED_SIDE) / max(image.size)
        image.draft(None, (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
        return as_displayed(image) if upright else to_rgb(image)


def as_displayed(image: Image.Image) -> Image.Image:
    """Upright and in RGB. ImageOps.exif_transpose rewrites all tags, and so fails on any that a camera got wrong."""
    orientation = _orientation(image)
    return to_rgb(image.transpose(TO_UPRIGHT[orientation]) if orientation in TO_UPRIGHT else image)


def to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep values, and shows whatever lies under transparent pixels."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode.startswith("I;16") else max(values.max(), 1)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def file_id(path: Path) -> str:
    """A photo's id, before any `AS_STORED`."""
    return file_digest(path)[:32]


def identify(path: Path, upright: bool) -> tuple[str, tuple[int, int]]:
    """The photo's id, and its width and height."""
    with reading(path), Image.open(path) as image:
        photo_id, orientation = file_id(path), _orientation(image)
        if orientation in TO_UPRIGHT and not upright:
            return photo_id + AS_STORED, image.size
        return photo_id, (image.height, image.width) if orientation >= 5 else image.size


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
        raise UnreadablePhotoError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
