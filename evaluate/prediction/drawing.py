"""A photo with its phrases' boxes drawn on it."""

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
from arca.cache.boxes import iou, xywh_to_xyxy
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
    """Each phrase has a colour. Its alternatives, up to the `top`-th, are thin."""
    from matplotlib.font_manager import findfont, get_font

    if not isinstance(photo, EncodedPhoto):
        raise ArcaError("draw takes the photo as `Grounder.encode` returns it.")
    groundings = [groundings] if isinstance(groundings, Grounding) else groundings
    side = int(np.clip(max(photo.image.size), SHORTEST, LONGEST))
    canvas = photo.image.resize(fitted_size(photo.image, side), Image.Resampling.LANCZOS)
    pen, line, scale = ImageDraw.Draw(canvas), round(side / 220), np.tile(np.divide(canvas.size, photo.size), 2)
    font_file = str(findfont("DejaVu Sans"))  # comes with matplotlib
    font, glyphs = ImageFont.truetype(font_file, round(side / 48)), get_font(font_file).get_charmap()
    labels, insets = [], Counter[Box]()
    for rank in range(top):
        for number, (grounding, colour) in enumerate(zip(groundings, cycle(PALETTE)), 1):
            for thing in (grounding, *grounding.alternatives)[rank : rank + 1]:
                box, stroke = xywh_to_xyxy(np.array(thing.bbox)) * scale, max(1, line // 3) if rank else line
                inset = min(insets[thing.bbox], (box[2:] - box[:2]).min() / 3)  # within other phrases' outlines
                pen.rectangle((box + np.multiply(inset, [1, 1, -1, -1])).tolist(), outline=colour, width=stroke)
                insets[thing.bbox] += stroke
                name = f"{rank + 1}." if rank else _legible(grounding.text, glyphs) or f"phrase {number}"
                labels.append((f"{name}  {thing.score:.0%}", box.tolist(), colour))
    taken: list[Box] = []
    for text, box, colour in labels:
        lines = "\n".join(textwrap.wrap(text, max(8, min(46, int(canvas.width / (0.62 * font.size))))))
        width, height = np.add(pen.multiline_textbbox((0, 0), lines, font)[2:], (3 * line, 2 * line))
        taken.append(place := _free_place(box, width, height, canvas.size, taken))
        pen.rectangle(place, fill=colour)
        pen.multiline_text((place[0] + 1.5 * line, place[1] + line / 2), lines, "white", font)
    return canvas


def require_drawable(path: Path, photo: Path) -> None:
    """An earlier drawing can be made again. Any other file may be someone's photo."""
    if path.suffix.lower() not in FORMATS:
        raise ArcaError(f"--draw {path} should end in .jpg or .png.")
    if path.exists() and (path.samefile(photo) or not _is_drawing(path)):
        raise ArcaError(f"{path} exists, and is not an earlier drawing. Choose another --draw.")


def save_drawing(drawing: Image.Image, path: Path) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text("comment", MARK)
    drawing.save(content := BytesIO(), FORMATS[path.suffix.lower()], quality=90, comment=MARK, pnginfo=notes)
    publish(path, content.getvalue())


def _legible(text: str, glyphs: Container[int]) -> str | None:
    """None in a script that the font lacks."""
    text = " ".join(text.split())
    return textwrap.wrap(text, 90)[0] + "…" * (len(text) > 90) if all(ord(each) in glyphs for each in text) else None


def _is_drawing(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), path.open("rb") as file, opened(file) as image:
        return image.info.get("comment") in (MARK, MARK.encode())
    return path.is_file() and not path.stat().st_size


def _free_place(box: Box, width: float, height: float, canvas: tuple[int, int], taken: Sequence[Box]) -> Box:
    """On top of the box if there is room, and else as high within it as other labels allow."""
    left = max(0, min(box[0], canvas[0] - width))
    tops = np.arange(max(0, min(box[1] - height, canvas[1] - height)), max(1, canvas[1] - height), height / 4)
    places = [(left, top, left + width, top + height) for top in tops.tolist() or [0.0]]
    others = np.reshape(taken, (-1, 4))
    return next((place for place in places if not iou(others, np.array(place)).any()), places[0])
