"""Scoring a run as a segmenter: the mask of each best guess against its annotated outline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from arca.cache import ArcaError, Cache
from arca.cache.boxes import xyxy_to_xywh
from arca.cache.outlines import Outline, RunLengths
from arca.cache.tables import Expressions
from arca.evaluate.prediction.masks import area_of, to_run_lengths
from arca.evaluate.prediction.outlining import outline_in_cache
from arca.evaluate.scoring.metrics import Comparison, percent_or_none

if TYPE_CHECKING:
    from arca.extract.sam import Sam


@dataclass(frozen=True)
class MaskComparison(Comparison):
    """A comparison that also has the overlap of the masks, in pixels. It is NaN where a row's mask is not scored."""

    intersections: np.ndarray  # [B]
    unions: np.ndarray  # [B]

    def summary(self) -> dict[str, Any]:
        scored = self.take(~np.isnan(self.unions))
        ious = scored.intersections / scored.unions.clip(min=1)
        overall = scored.intersections.sum() / max(1, scored.unions.sum())
        return super().summary() | {
            "mask_expressions": len(scored),
            "mask_mean_iou": percent_or_none(ious),
            "mask_overall_iou": round(100 * float(overall), 2) if scored else None,
            "mask_iou_where_right": percent_or_none(ious[scored.is_right]),
        }


def true_outlines(cache: Cache, rows: Expressions) -> dict[int, list[Outline]]:
    """Read the outlines of the rows that have one target, by row. Refuse if there are none."""
    outlines = cache.outlines(rows)
    if found := {row: outlines[row] for row in np.flatnonzero(rows.has_true_box).tolist() if outlines[row]}:
        return found
    raise ArcaError(
        f"In {cache.path}, none of the rows to score has an outline. Give them a segmentation, and run "
        "extract-features again. Outlines are not kept for train."
    )


def compare_masks(
    comparison: Comparison,
    outlines: dict[int, list[Outline]],
    cache: Cache,
    rows: Expressions,
    sam: Sam,
    images: Path,
) -> MaskComparison:
    """Outline the best guess of each row that has true `outlines`. A row on an unreadable photo gets no mask."""
    readable = np.intersect1d(list(outlines), np.flatnonzero(rows.is_readable))
    photos, photo_of_row = cache.photos_of(rows.take(readable))
    boxes_xywh = list(map(tuple, xyxy_to_xywh(comparison.boxes_xyxy[readable]).tolist()))
    masks = dict(zip(readable.tolist(), outline_in_cache(sam, photos, images, photo_of_row, boxes_xywh), strict=True))
    intersections, unions = np.full((2, len(rows)), np.nan)
    for row, truth in outlines.items():
        if row in masks:
            both = [masks[row], to_mask(truth, *masks[row]["size"])]
            intersections[row] = area_of(coco_masks.merge(both, intersect=True))
            unions[row] = area_of(coco_masks.merge(both))
        else:
            intersections[row], unions[row] = 0, area_of(to_mask(truth, *_extent(truth)))
    return MaskComparison(**vars(comparison), intersections=intersections, unions=unions)


def to_mask(outlines: Sequence[Outline], height: int, width: int) -> RunLengths:
    """Unite outlines in one mask of this size. Polygons are filled as COCO's own tools fill them."""
    parts = []
    for outline in outlines:
        if isinstance(outline, dict):
            parts.append(_resized(outline, height, width))
        else:
            parts += coco_masks.frPyObjects(outline, height, width)
    return coco_masks.merge(parts)


def _resized(mask: RunLengths, height: int, width: int) -> RunLengths:
    """Compress run lengths, and scale them if they were drawn on a copy of another size."""
    if isinstance(mask["counts"], list):
        mask = coco_masks.frPyObjects(mask, *mask["size"])
    if list(mask["size"]) == [height, width]:
        return mask
    pixels = Image.fromarray(coco_masks.decode(mask)).resize((width, height), Image.Resampling.NEAREST)
    return to_run_lengths(np.asarray(pixels))


def _extent(outlines: Sequence[Outline]) -> list[int]:
    """Return a height and a width that hold these outlines, for a photo whose own are not known."""
    sizes = [
        each["size"] if isinstance(each, dict) else np.concatenate(each).reshape(-1, 2).max(0)[::-1] + 1
        for each in outlines
    ]
    return np.max(sizes, 0).astype(int).tolist()
