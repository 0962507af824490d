"""Opening a photo's file in Pillow, and bringing its values to 8 bits."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".mpo", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
    *(".png", ".apng", ".gif", ".webp", ".avif", ".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp", ".dib"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx", ".qoi", ".psd"),
)
MAX_PIXELS, USUAL_LIMIT = 400_000_000, 89_000_000  # ours, and Pillow's
SENSOR_BITS = (8, 10, 12, 14, 16)
HOT_SHARE = 1e-4  # of a sensor's pixels, which may be stuck at white
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's names for the layouts; the letter is the byte order
HUGE_PHOTO_TURN = threading.RLock()


@contextmanager
def opened(file: BinaryIO) -> Iterator[ImageFile.ImageFile]:
    """Read a photo's header. Pillow's limit is below a phone's 200 megapixels, and is raised while one is open."""
    with ExitStack() as stack:
        try:
            image = _open(file)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            stack.enter_context(_raised_limit())
            image = _open(file)
        if (pixels := image.width * image.height) > MAX_PIXELS:
            raise Image.DecompressionBombError
        if pixels > USUAL_LIMIT:  # it may have opened under another thread's raised limit, and is checked again later
            stack.enter_context(_raised_limit())
        yield image


def _open(file: BinaryIO) -> ImageFile.ImageFile:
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
    with HUGE_PHOTO_TURN:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, Image.MAX_IMAGE_PIXELS and MAX_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def deep_values(image: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """The values of a 16-bit photo that is not yet decoded, or None for any other.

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
    """Cameras and microscopes write values of 10 or 12 bits into 16-bit files, and seldom say so."""
    colours = values[..., :3] if values.ndim == 3 else values
    hot_pixels = round(colours.size * HOT_SHARE)
    return next(bits for bits in SENSOR_BITS if np.count_nonzero(colours > 2**bits - 1) <= hot_pixels)


def in_8_bits(values: np.ndarray, bits: int) -> Image.Image:
    """Scale 16-bit values, of which the largest that their bits allow is white."""
    scaled = values >> 8 if bits == 16 and values.ndim == 3 else (values * np.float32(255 / (2**bits - 1))).round()
    return Image.fromarray(scaled.clip(0, 255).astype(np.uint8))


def to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep values, and shows whatever lies under transparent pixels."""
    if image.mode.startswith("I;16"):
        values = np.asarray(image)
        image = in_8_bits(values, bits_in_use(values))
    elif image.mode in ("I", "F"):
        values = np.nan_to_num(np.asarray(image, np.float32))
        image = Image.fromarray((values * (255 / max(values.max(), 1))).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
