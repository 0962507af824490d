"""Decoding a photo as a person would see it: upright, in RGB and in 8 bits, whatever its file holds."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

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
STRETCHED = "-stretched"  # is in the id of a 16-bit photo that uses fewer bits

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".mpo", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
    *(".png", ".apng", ".gif", ".webp", ".avif", ".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp", ".dib"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx", ".qoi", ".psd"),
)
MAX_PIXELS, USUAL_LIMIT = 400_000_000, 89_000_000  # ours, and Pillow's
SENSOR_BITS = (8, 10, 12, 14, 16)
HOT_SHARE = 1e-4  # of a sensor's pixels, which may be stuck at white
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's names for the layouts; the letter is the byte order
PIXEL_LIMIT_LOCK = threading.RLock()


class UnreadablePhotoError(ArcaError):
    """A photo's file is missing, or cannot be decoded."""


class Decoded(NamedTuple):
    """A decoded photo, with what is known of its file."""

    image: Image.Image  # in RGB; of a large JPEG, a smaller copy
    size: tuple[int, int]  # the photo's own width and height
    id_suffix: str  # tells this reading of the file from others, whose features would differ


def load_surveyed(photos: Photos, row: int, folder: Path, long_side: int = 0) -> Image.Image:
    """Load one of the photos in a table, turned as it was when it was measured."""
    return load_photo(folder / photos.names[row], long_side, not photos.ids[row].endswith(AS_STORED))


def require_present(photos: Photos, folder: Path) -> None:
    """Raise an error if any of the photos is not in the folder."""
    if absent := [folder / name for name in photos.names.tolist() if not (folder / name).is_file()]:
        raise ArcaError(f"{len(absent):,} of {len(photos):,} photos are missing. Check --images.{listing(absent)}")


def load_unchanged(photos: Photos, row: int, folder: Path, long_side: int = 0) -> Image.Image:
    """Load a cache's photo, after checking that its file is still the one that was extracted."""
    path = folder / photos.names[row]
    if not photos.ids[row].startswith(file_id(path)):
        raise ArcaError(f"{path} has changed since it was extracted. Run extract-features again.")
    return load_surveyed(photos, row, folder, long_side)


def load_photo(path: Path, long_side: int = 0, upright: bool = True) -> Image.Image:
    """Load a photo in RGB. A large JPEG comes back smaller, but at least `long_side` long."""
    return decode_file(path, max(long_side, DECODED_SIDE), upright).image


def decode_file(path: Path, long_side: int, upright: bool = True) -> Decoded:
    """Open and `decode` a file. Any failure is an `UnreadablePhotoError`."""
    with reading(path), path.open("rb") as file:
        return decode(file, long_side, upright)


def decode(file: BinaryIO, long_side: int, upright: bool = True) -> Decoded:
    """Decode an open file. A large JPEG is reduced, to no less than `long_side`. `upright` applies EXIF's rotation."""
    with opened(file) as stored:
        width, height = stored.size
        shrink = long_side / max(width, height)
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
    size = (height, width) if orientation >= 5 else (width, height)
    return Decoded(image.transpose(TO_UPRIGHT[orientation]), size, suffix)


def as_displayed(image: Image.Image) -> Image.Image:
    """Return an open image upright and in RGB.

    ImageOps.exif_transpose rewrites all tags, and so fails on any that a camera got wrong.
    """
    orientation = _orientation(image)
    return to_rgb(image.transpose(TO_UPRIGHT[orientation]) if orientation in TO_UPRIGHT else image)


def file_id(path: Path) -> str:
    """Return a photo's id before any suffix, which is the start of its file's digest."""
    return file_digest(path)[:32]


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in TO_UPRIGHT and image.format != "TIFF" else 1  # Pillow turns a TIFF itself


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn any failure within this context into an `UnreadablePhotoError` that names the file."""
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhotoError(f"{path}: not in an image format that Pillow reads") from error
    except Image.DecompressionBombError as error:
        raise UnreadablePhotoError(f"{path}: more than {MAX_PIXELS:,} pixels; use a smaller copy") from error
    except Exception as error:  # Pillow's decoders raise all kinds
        cause = getattr(error, "strerror", None) or str(error) or "it is closed or damaged"
        raise UnreadablePhotoError(f"{path}: {cause}") from error


@contextmanager
def opened(file: BinaryIO) -> Iterator[ImageFile.ImageFile]:
    """Read a photo's header. Pillow's limit is below a phone's 200 megapixels, and is raised while one is open."""
    with ExitStack() as stack:
        try:
            image = _open(file)
        except Image.DecompressionBombError, Image.DecompressionBombWarning:
            stack.enter_context(_raised_limit())
            image = _open(file)
        if (pixels := image.width * image.height) > MAX_PIXELS:
            raise Image.DecompressionBombError
        if pixels > USUAL_LIMIT:  # it may have opened under another thread's raised limit, and is checked again later
            stack.enter_context(_raised_limit())
        yield image


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    """Open a photo with Pillow, or else as HEIC."""
    try:
        return Image.open(file)
    except Image.UnidentifiedImageError:
        from pi_heif import HeifImageFile  # used directly, as registering it would change `Image.open` for everyone

        file.seek(0)
        with suppress(SyntaxError):
            return HeifImageFile(file)
        raise


@contextmanager
def _raised_limit() -> Iterator[None]:
    """Raise Pillow's global limit on pixels for a while, for one thread at a time."""
    with PIXEL_LIMIT_LOCK:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = limit and MAX_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def deep_values(image: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """Return the values of a 16-bit photo that is not yet decoded, or None for any other photo.

    Of 16-bit colour, Pillow keeps the high bytes alone. Told that the byte order is the other, it gives the low ones.
    """
    if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
        return np.asarray(image)
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0][::3] == ("ppm", ("RGB", 65535)):
        file.seek(image.tile[0].offset)
        return np.frombuffer(file.read(6 * image.width * image.height), ">u2").reshape(image.height, image.width, 3)
    tags = getattr(image, "tag_v2", {})
    if tags.get(PLANAR_CONFIGURATION) == 2 and tags.get(BITSPERSAMPLE, ())[:3] == (16, 16, 16):  # Pillow misreads it
        import tifffile

        file.seek(0)
        return np.moveaxis(tifffile.imread(file, key=0), 0, -1)
    if not any(DEEP_COLOUR.search(str(tile.args)) for tile in image.tile):
        return None
    high_bytes, again = np.asarray(image), _open(file)
    again.tile = [tile._replace(args=_swap_bytes(tile.args)) for tile in again.tile]
    return high_bytes.astype(np.uint16) << 8 | np.asarray(again)


def _swap_bytes(layout: Any) -> Any:
    if isinstance(layout, tuple):
        return _swap_bytes(layout[0]), *layout[1:]
    return DEEP_COLOUR.sub(lambda found: found[1] + ("L" if found[2] == "B" else "B"), layout)


def bits_in_use(values: np.ndarray) -> int:
    """Guess how many bits the values use. Cameras and microscopes write 10 or 12 into 16-bit files, unannounced."""
    colours = values[..., :3] if values.ndim == 3 else values
    hot_pixels = round(colours.size * HOT_SHARE)
    return next(bits for bits in SENSOR_BITS if np.count_nonzero(colours > 2**bits - 1) <= hot_pixels)


def in_8_bits(values: np.ndarray, bits: int) -> Image.Image:
    """Scale values to 8 bits, so that the largest that `bits` allows is white."""
    scaled = values >> 8 if bits == 16 and values.ndim == 3 else (values * np.float32(255 / (2**bits - 1))).round()
    return Image.fromarray(scaled.clip(0, 255).astype(np.uint8))


def to_rgb(image: Image.Image) -> Image.Image:
    """Convert an image to RGB, on white. Pillow's own way clips deep values, and shows what transparency hides."""
    if image.mode.startswith("I;16"):
        values = np.asarray(image)
        image = in_8_bits(values, bits_in_use(values))
    elif image.mode in ("I", "F"):
        values = np.nan_to_num(np.asarray(image, np.float32))
        image = Image.fromarray((values * (255 / max(values.max(), 1))).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
