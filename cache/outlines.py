"""Objects' outlines, in the forms that COCO writes and pycocotools reads. Rows and shards hold them as JSON text."""

from typing import Annotated, Any, TypedDict

import msgspec

from arca.cache.errors import ArcaError

Side = Annotated[int, msgspec.Meta(gt=0)]
Coordinate = Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)]  # which rules out NaN too
Polygons = list[list[Coordinate]]  # the parts of one object, each as x, y, x, y and so on


class RunLengths(TypedDict):
    """A mask as the lengths of its runs, column by column and starting with the background."""

    size: Annotated[list[Side], msgspec.Meta(min_length=2, max_length=2)]  # height and width
    counts: list[Annotated[int, msgspec.Meta(ge=0)]] | Annotated[str, msgspec.Meta(pattern=r"^[0-o]+\Z")]


Outline = Polygons | RunLengths


def parse_outlines(segmentation: Any) -> list[Outline]:
    """Check a `segmentation`, which is one outline or a list of them, and return them in a flat list.

    Polygons of fewer than three points are dropped. They cover nothing, and pycocotools would take them for boxes.
    """
    match segmentation:
        case None | []:
            return []
        case dict():
            mask = msgspec.convert(segmentation, RunLengths)
            (height, width), counts = mask["size"], mask["counts"]
            if isinstance(counts, list) and sum(counts) != height * width:
                raise ValueError(f"its counts add up to {sum(counts):,}, and not to {height} x {width}")
            return [mask]
        case [int() | float(), *_]:
            return parse_outlines([segmentation])
        case [[int() | float(), *_], *_]:
            polygons = msgspec.convert(segmentation, Polygons)
            if any(len(polygon) % 2 for polygon in polygons):
                raise ValueError("a polygon has an odd number of coordinates")
            if all(len(polygon) == 2 for polygon in polygons):
                raise ValueError("a polygon should be [x, y, x, y, ...], and not a list of points")
            polygons = [polygon for polygon in polygons if len(polygon) >= 6]
            return [polygons] if polygons else []
        case list():
            return [outline for each in segmentation for outline in parse_outlines(each)]
    raise ValueError(f"should be polygons or run lengths, as COCO writes them, not {segmentation!r:.60}")


def encode_outlines(outlines: list[Any]) -> str:
    """Write outlines as the text that a row keeps, which is empty if there are none."""
    return msgspec.json.encode(outlines).decode() if outlines else ""


def checked_text(segmentation: Any) -> str:
    """Check and encode the `segmentation` in a user's file."""
    try:
        return encode_outlines(parse_outlines(segmentation))
    except ValueError as error:
        raise ValueError(f"segmentation: {error}") from None


def decode_outlines(text: str) -> list[Outline]:
    """Read a row's outlines. A download's are first checked here, since most are never asked for."""
    try:
        return parse_outlines(msgspec.json.decode(text)) if text else []
    except ValueError as error:
        raise ArcaError(f"The segmentation {text:.60}... cannot be used: {error}. Mend its annotation.") from None
