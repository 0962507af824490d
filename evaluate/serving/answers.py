"""A worker's answers to an upload.

A refusal is returned, not raised. In a future, an error's traceback would keep the photo until Python collects it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO

from fastapi import Response
from fastapi.responses import JSONResponse
from PIL import Image

from arca.cache.errors import ArcaError, is_out_of_memory
from arca.evaluate.prediction.grounder import Grounder
from arca.evaluate.prediction.photos import UNNAMED
from arca.evaluate.prediction.phrases import require_words
from arca.evaluate.serving.limits import Limits
from arca.evaluate.serving.uploads import EXAMPLE, Upload
from arca.extract.photos.decoding import MAX_PIXELS, SUFFIXES, UnreadablePhotoError, decode, opened, reading

PREVIEW_SIDE = 1600
# Pillow reads more, and for PostScript it would write a file and run Ghostscript on it.
PHOTO_FORMATS = {"HEIF", *map(Image.registered_extensions().get, SUFFIXES)}
ICON = b"\0\0\1\0"  # begins an ICO file, which Pillow decodes as it opens it, before its pixels can be counted


@dataclass(frozen=True)
class Answers:
    """The two things that can be asked about a photo. Threads may share it."""

    grounder: Grounder
    limits: Limits

    def predict(self, upload: Upload) -> Response:
        """Give what `predict --json` prints."""
        if not upload.phrases:
            return _refusal(400, f"The form has no `phrase`: {EXAMPLE}")
        try:
            require_words(upload.phrases)
        except ArcaError as error:
            return _refusal(400, str(error))
        return self._if_readable(upload, self._groundings)

    def preview(self, upload: Upload) -> Response:
        """Give the photo as the models see it, since browsers lack some formats and leave others unturned."""
        return self._if_readable(upload, _preview)

    def _groundings(self, upload: Upload) -> Response:
        return JSONResponse([found.to_json() for found in self.grounder.answer(upload.photo, upload.phrases)])

    def _if_readable(self, upload: Upload, respond: Callable[[Upload], Response]) -> Response:
        most = min(self.limits.max_megapixels, MAX_PIXELS / 1e6)
        try:
            if _count_pixels(upload.photo) > most * 1e6:
                return _refusal(413, f"The photo has more than {most:g} megapixels. Send a smaller copy.")
            return respond(upload)
        except UnreadablePhotoError as error:
            cause = str(error).removeprefix(f"{UNNAMED}: ").rstrip(".")
            return _refusal(400, f"The photo cannot be read: {cause}. Send an undamaged JPEG, PNG or other photo.")
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return _refusal(503, "The server is out of memory. Try again, or send a smaller copy of the photo.")


def _count_pixels(photo: bytes) -> float:
    """Count a photo's pixels from its header, as a small file may decode to gigabytes."""
    with reading(UNNAMED):
        if not photo:
            raise ValueError("the file is empty")
        if photo.startswith(ICON):
            raise ValueError("it is an icon")
        try:
            with opened(BytesIO(photo)) as image:
                if image.format not in PHOTO_FORMATS:
                    raise ValueError(f"{image.format} is not a format for photos")
                return image.width * image.height
        except Image.DecompressionBombError:
            return math.inf


def _preview(upload: Upload) -> Response:
    with reading(UNNAMED):
        image, (width, height), _ = decode(BytesIO(upload.photo), PREVIEW_SIDE)
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    image.save(content := BytesIO(), "JPEG", quality=88, comment=b"")
    return Response(content.getvalue(), media_type="image/jpeg", headers={"Photo-Size": f"{width}x{height}"})


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
