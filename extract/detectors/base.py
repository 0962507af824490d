"""The interface of a detector, and the choice of anchors among its candidates."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import nms

from arca.cache import ArcaError


class Candidates(NamedTuple):
    """All that a detector proposes, in any order. The second dimension is the detector's own."""

    features: Tensor  # [P, candidates, C]
    boxes_xyxy: Tensor  # [P, candidates, 4] float32, as fractions of the photo's width and height
    objectness: Tensor  # [P, candidates] float32, from 0 to 1
    classes: Tensor  # [P, candidates]
    grid: Tensor | None = None  # what the same weights would give as an expert, which spares a second pass


class Detector(Protocol):
    """Built from (folder or file, settings, device). Several threads call one instance at once."""

    def detect(self, photos: Sequence[Image.Image]) -> Candidates:
        """Look at RGB photos of one size."""


def top_k(candidates: Candidates, count: int, nms_iou: float) -> Candidates:
    """The most confident distinct boxes. Where a photo has too few, near-duplicates fill the last places."""
    if count > (proposed := candidates.objectness.shape[1]):
        raise ArcaError(f"--top-k is {count}, but the detector proposes only {proposed} boxes.")
    priority = candidates.objectness.clone()
    for photo, (boxes_xyxy, objectness) in enumerate(zip(candidates.boxes_xyxy, candidates.objectness, strict=True)):
        distinct = nms(boxes_xyxy, objectness, nms_iou)
        priority[photo, distinct] = torch.arange(len(distinct) + 1, 1, -1).to(priority)
    photos = torch.arange(len(priority), device=priority.device)[:, None]
    chosen = priority.argsort(dim=1, descending=True, stable=True)[:, :count]
    return Candidates(*(column[photos, chosen] for column in candidates[:-1]))._replace(grid=candidates.grid)
