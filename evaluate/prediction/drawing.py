"""Drawing phrases' boxes on their photo, and saving that drawing."""

import textwrap
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from arca.cache import ArcaError
from arca.cache.boxes import iou
from arca.cache.files import publish
from arca.evaluate.prediction.photos import EncodedPhoto
from arca.evaluate.prediction.results import Box, Detection, Grounding
from arca.extract.photos.decoding import opened
from arca.extract.runtime.framing import fitted_size

PALETTE = ("#e0262d", "#1668dc", "#b25f00", "#8b3fd1", "#007f8c", "#c2187a")  # green is kept for the truth
SHORTEST, LONGEST = 768, 2048  # the drawing's long side
FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
MARK = "Drawn by arca"
MASK_OPACITY = 115  # of 255


def draw(photo: EncodedPhoto, groundings: Grounding | Sequence[Grounding], top: int = 1) -> Image.Image:
    """Return the photo with each phrase's matches, their masks and their captions, in a colour of its own.

    A phrase without a match gets a caption that says so. With `top` above 1, the likeliest boxes that are no match are
    drawn too, in thin lines and with their rank.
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
    captions, matches, runners_up = [], [], []
    for number, (found, colour) in enumerate(zip(groundings, cycle(PALETTE)), 1):
        name = _caption(found.text, glyphs) or f"phrase {number}"
        matches += [(match, name, colour, line) for match in found.matches]
        runners_up += [(each, f"{rank}.", colour, max(1, line // 3)) for rank, each in _runners_up(found, top)]
        if not found.matches:
            captions.append((f"{name}: not found", (0.0, 0.0, 0.0, 0.0), colour))
    for match, _, colour, _ in matches:
        if match.mask is not None:
            opacity = Image.fromarray(match.mask * np.uint8(MASK_OPACITY))
            canvas.paste(colour, mask=opacity.resize(canvas.size, Image.Resampling.BILINEAR))
    insets = Counter[Box]()  # Where phrases share a box, each outline goes inside the earlier ones.
    for detection, name, colour, stroke in matches + runners_up:
        box = detection.box_xyxy * scale
        inset = min(insets[detection.bbox], (box[2:] - box[:2]).min() / 3)
        pen.rectangle((box + np.multiply(inset, [1, 1, -1, -1])).tolist(), outline=colour, width=stroke)
        insets[detection.bbox] += stroke
        captions.append((f"{name}  {detection.score:.0%}", tuple(box.tolist()), colour))
    _write_captions(canvas, captions, ImageFont.truetype(font_file, round(side / 48)), line)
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


def _runners_up(found: Grounding, top: int) -> Iterator[tuple[int, Detection]]:
    """Yield the rank of each of the `top` likeliest boxes that is no match. A lone best guess is not shown."""
    matched = {match.bbox for match in found.matches}
    for rank, detection in enumerate((found, *found.alternatives)[:top], 1):
        if top > 1 and detection.bbox not in matched:
            yield rank, detection


def _write_captions(
    canvas: Image.Image, captions: Sequence[tuple[str, Box, str]], font: ImageFont.FreeTypeFont, margin: int
) -> None:
    """Write each text by its box and on its colour, where it covers no earlier one."""
    pen = ImageDraw.Draw(canvas)
    taken: list[Box] = []
    for text, box, colour in captions:
        lines = "\n".join(textwrap.wrap(text, max(8, min(46, int(canvas.width / (0.62 * font.size))))))
        width, height = np.add(pen.multiline_textbbox((0, 0), lines, font)[2:], (3 * margin, 2 * margin))
        place = _free_place(box, width, height, canvas.size, taken)
        taken.append(place)
        pen.rectangle(place, fill=colour)
        pen.multiline_text((place[0] + 1.5 * margin, place[1] + margin / 2), lines, "white", font)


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
