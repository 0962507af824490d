"""Finding photo files, identifying them, and decoding them as a person would see them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from arca.cache.errors import ArcaError, listing
from arca.cache.files import file_digest
from arca.cache.tables import Photos, strings

SUFFIXES = {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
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


class UnreadablePhotoError(ArcaError):
    pass


def list_photos(folder: Path) -> list[str]:
    """The names of all photos in a folder and below it, hidden ones aside."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    names = sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))
    if foreign := [ascii(name) for name in names if name.encode(errors="replace").decode() != name]:
        raise ArcaError(f"Some file names in {folder} are not UTF-8. Rename them.{listing(foreign)}")
    return names


def survey_photos(named_at: Mapping[str, str], folder: Path, known: Photos | None = None) -> Photos:
    """Identify and measure each photo, or report all that are missing or unreadable.

    `named_at` maps a photo's name to the file and line that gave it. A file that is as in `known` is not opened.
    """
    unchanged = {}
    if known:
        columns = known.names.tolist(), known.stamps.tolist(), known.ids.tolist(), known.sizes.tolist()
        unchanged = {(name, *stamp): (photo_id, size) for name, stamp, photo_id, size in zip(*columns, strict=True)}
    found, problems = [], []
    for name, origin in named_at.items():
        path = folder / name
        try:
            with _reading(path):
                status = path.stat()
                stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
                found.append((*(unchanged.get((name, *stamp)) or _identify(path)), stamp))
        except UnreadablePhotoError as error:
            problems.append(f"{error} ({origin})" if origin else str(error))
    if problems:
        raise ArcaError(
            f"{len(problems):,} of {len(named_at):,} photos are missing or unreadable. "
            f"Check --images, then replace them or remove their rows.{listing(problems)}"
        )
    ids, sizes, stamps = zip(*found, strict=True)
    return Photos(strings(named_at), strings(ids), np.array(sizes, np.int32), np.array(stamps, np.int64))


def load_photo(path: Path, long_side: int = 0) -> Image.Image:
    """The photo upright and in RGB. A large JPEG comes back smaller, but at least `long_side` long."""
    with _reading(path), Image.open(path) as image:
        shrink = max(long_side, DECODED_SIDE) / max(image.size)
        image.draft(None, (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
        # Not ImageOps.exif_transpose: it rewrites all tags, and so fails on any that a camera got wrong.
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


def _identify(path: Path) -> tuple[str, tuple[int, int]]:
    with Image.open(path) as image:
        return file_digest(path)[:32], (image.height, image.width) if _orientation(image) >= 5 else image.size


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in TO_UPRIGHT and image.format != "TIFF" else 1  # Pillow turns a TIFF itself


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhotoError(f"{path}: not in an image format that Pillow reads") from error
    except Exception as error:  # Pillow's decoders raise all kinds
        raise UnreadablePhotoError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
