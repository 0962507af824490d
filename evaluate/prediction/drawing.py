"""Drawing phrases' boxes on their photo, and saving that drawing."""

import textwrap
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from arca.cache import ArcaError
from arca.cache.boxes import iou
from arca.cache.files import publish
from arca.evaluate.prediction.grounder import EncodedPhoto
from arca.evaluate.prediction.results import Grounding
from arca.extract.photos.decoding import opened
from arca.extract.runtime.framing import fitted_size

PALETTE = ("#e0262d", "#1668dc", "#b25f00", "#8b3fd1", "#007f8c", "#c2187a")  # green is kept for the truth
SHORTEST, LONGEST = 768, 2048  # the drawing's long side
FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
MARK = "Drawn by arca"
Box = tuple[float, float, float, float]


def draw(photo: EncodedPhoto, groundings: Grounding | Sequence[Grounding], top: int = 1) -> Image.Image:
    """Return the photo with each phrase's box and caption, in a colour of its own.

    With `top` above 1, the next likeliest boxes are drawn too, in thin lines.
    """
    from matplotlib.font_manager import findfont, get_font

    if not isinstance(photo, EncodedPhoto):
        raise ArcaError("draw takes the photo as `Grounder.encode` returns it.")
    groundings = [groundings] if isinstance(groundings, Grounding) else groundings
    side = int(np.clip(max(photo.image.size), SHORTEST, LONGEST))
    canvas = photo.image.resize(fitted_size(photo.image, side), Image.Resampling.LANCZOS)
    pen = ImageDraw.Draw(canvas)
    line = round(side / 220)
    scale = np.tile(np.divide(canvas.size, photo.size), 2)
    font_file = str(findfont("DejaVu Sans"))  # comes with matplotlib
    glyphs = get_font(font_file).get_charmap()
    captions = []
    insets = Counter[Box]()  # Where phrases share a box, each outline goes inside the earlier ones.
    for rank in range(top):
        stroke = max(1, line // 3) if rank else line
        for number, (grounding, colour) in enumerate(zip(groundings, cycle(PALETTE)), 1):
            for detection in (grounding, *grounding.alternatives)[rank : rank + 1]:
                box = detection.box_xyxy * scale
                inset = min(insets[detection.bbox], (box[2:] - box[:2]).min() / 3)
                pen.rectangle((box + np.multiply(inset, [1, 1, -1, -1])).tolist(), outline=colour, width=stroke)
                insets[detection.bbox] += stroke
                name = f"{rank + 1}." if rank else _caption(grounding.text, glyphs) or f"phrase {number}"
                captions.append((f"{name}  {detection.score:.0%}", box.tolist(), colour))
    font = ImageFont.truetype(font_file, round(side / 48))
    taken: list[Box] = []
    for text, box, colour in captions:
        lines = "\n".join(textwrap.wrap(text, max(8, min(46, int(canvas.width / (0.62 * font.size))))))
        width, height = np.add(pen.multiline_textbbox((0, 0), lines, font)[2:], (3 * line, 2 * line))
        place = _free_place(box, width, height, canvas.size, taken)
        taken.append(place)
        pen.rectangle(place, fill=colour)
        pen.multiline_text((place[0] + 1.5 * line, place[1] + line / 2), lines, "white", font)
    return canvas


def require_drawable(path: Path, photo: Path) -> None:
    """Refuse a path that is not a JPEG or a PNG, or that holds anything but an earlier drawing."""
    if path.suffix.lower() not in FORMATS:
        raise ArcaError(f"--draw {path} should end in .jpg or .png.")
    if path.exists() and (path.samefile(photo) or not _is_drawing(path)):
        raise ArcaError(f"{path} exists, and is not an earlier drawing. Choose another --draw.")


def save_drawing(drawing: Image.Image, path: Path) -> None:
    """Save a drawing with a comment by which it is later told from someone's photo."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text("comment", MARK)
    drawing.save(content := BytesIO(), FORMATS[path.suffix.lower()], quality=90, comment=MARK, pnginfo=notes)
    publish(path, content.getvalue())


def _caption(text: str, glyphs: Container[int]) -> str | None:
    """Shorten a phrase for a caption. Return None if the font lacks any of its characters."""
    text = " ".join(text.split())
    return textwrap.wrap(text, 90)[0] + "…" * (len(text) > 90) if all(ord(each) in glyphs for each in text) else None


def _is_drawing(path: Path) -> bool:
    """Tell whether a file is empty, or was written by `save_drawing`."""
    with suppress(OSError, Image.DecompressionBombError), path.open("rb") as file, opened(file) as image:
        return image.info.get("comment") in (MARK, MARK.encode())
    return path.is_file() and not path.stat().st_size


def _free_place(box: Box, width: float, height: float, canvas: tuple[int, int], taken: Sequence[Box]) -> Box:
    """Place a caption above its box if there is room, and else as high inside it as other captions allow."""
    left = max(0, min(box[0], canvas[0] - width))
    tops = np.arange(max(0, min(box[1] - height, canvas[1] - height)), max(1, canvas[1] - height), height / 4)
    places = [(left, top, left + width, top + height) for top in tops.tolist() or [0.0]]
    others = np.reshape(taken, (-1, 4))
    return next((place for place in places if not iou(others, np.array(place)).any()), places[0])
