"""Outlining boxes with the segmenter, which any run can do, as no head has a part in it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError
from tqdm import tqdm

from arca.cache import ArcaError
from arca.cache.boxes import xywh_to_xyxy
from arca.cache.outlines import RunLengths
from arca.cache.settings import ExampleDetectorSettings, SegmenterSettings
from arca.cache.tables import Photos
from arca.evaluate.prediction.masks import to_run_lengths
from arca.evaluate.prediction.results import Box
from arca.evaluate.prediction.streams import map_in_batches
from arca.extract.photos.decoding import load_unchanged
from arca.extract.runtime.machine import Cores
from arca.extract.segmenter import describe_segmenter, load_segmenter
from arca.train.runs import Run

if TYPE_CHECKING:
    from arca.extract.sam import Encoding, Sam

SEGMENTER_FILE = "segmenter.json"  # in an export that has one


def segmenter_of(run: Run) -> SegmenterSettings:
    """Identify the segmenter that was exported with a run, or else its detector's, or else the default one."""
    if not (path := run.path / SEGMENTER_FILE).is_file():
        detector = run.models().detector
        return detector.segmenter if isinstance(detector, ExampleDetectorSettings) else describe_segmenter()
    try:
        settings = SegmenterSettings.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise ArcaError(f"{path} is damaged. Export the run again.") from error
    return settings.model_copy(update={"source": str(Path(run.path.resolve(), settings.source))})


def open_segmenter(run: Run, device: torch.device) -> Sam:
    return load_segmenter(segmenter_of(run), str(device))


def outline(sam: Sam, photo: Encoding, boxes_xywh: Iterable[Box]) -> dict[Box, np.ndarray]:
    """Return a [height, width] boolean mask for each distinct box. Phrases often share a box."""
    distinct = list(dict.fromkeys(boxes_xywh))
    return dict(zip(distinct, sam.masks(photo, xywh_to_xyxy(np.reshape(distinct, (-1, 4)))), strict=True))


def outline_in_cache(
    sam: Sam, photos: Photos, folder: Path, photo_of_row: np.ndarray, boxes_xywh: Sequence[Box]
) -> list[RunLengths]:
    """Outline each row's box, on all cores. Each of a cache's `photos` is read from `folder` and encoded once."""
    boxes_of = defaultdict(list)
    for photo, bbox in zip(photo_of_row.tolist(), boxes_xywh, strict=True):
        boxes_of[photo].append(bbox)

    def outline_photo(photo: int) -> dict[Box, RunLengths]:
        image, size = load_unchanged(photos, photo, folder), tuple(photos.sizes[photo].tolist())
        return outline_compressed(sam, image, size, boxes_of[photo])

    outlined = map_in_batches(lambda some: list(map(outline_photo, some)), boxes_of, Cores.for_many_photos())
    with closing(outlined):
        masks = dict(zip(boxes_of, tqdm(outlined, "masks", len(boxes_of), unit="photo"), strict=True))
    return [masks[photo][bbox] for photo, bbox in zip(photo_of_row.tolist(), boxes_xywh, strict=True)]


def outline_compressed(
    sam: Sam, image: Image.Image, size: tuple[int, int], boxes_xywh: Iterable[Box]
) -> dict[Box, RunLengths]:
    """Encode a photo of this size, and return the compressed mask of each distinct box."""
    return {bbox: to_run_lengths(mask) for bbox, mask in outline(sam, sam.encode(image, size), boxes_xywh).items()}
