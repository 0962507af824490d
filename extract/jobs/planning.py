"""Dividing the photos that lack features into pieces of work."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from arca.cache.errors import ArcaError
from arca.cache.folders import Folder
from arca.cache.settings import ANCHORS
from arca.cache.tables import Photos, Table, distinct
from arca.cache.writer import CacheWriter

logger = logging.getLogger(__name__)

MOST_PHOTOS, MOST_PIXELS = 32, 2**24  # of a job, whose photos are all decoded at once


class Job(NamedTuple):
    """Photos that lack the same features, and are alike in shape, so that a GPU can take them in few batches."""

    photos: Photos
    keys: tuple[str, ...]
    boxes_xyxy: np.ndarray | None  # of their anchors, if those are stored already

    def take(self, rows: np.ndarray | slice) -> "Job":
        return Job(self.photos.take(rows), self.keys, None if self.boxes_xyxy is None else self.boxes_xyxy[rows])


def plan(writer: CacheWriter, photos: Photos, ranks: int) -> list[Job]:
    """Photos with equal bytes are computed once."""
    lacking, ids, sizes = defaultdict(list), photos.ids.tolist(), photos.sizes.tolist()
    for row in distinct(photos.ids)[0].tolist():
        if keys := writer.missing(ids[row]):
            lacking[keys].append(row)
    jobs = []
    for keys, rows in sorted(lacking.items()):
        rows.sort(key=lambda row: _shape_order(*sizes[row]))
        for some in _portions(rows, sizes, min(MOST_PHOTOS, -(-len(rows) // ranks))):
            boxes_xyxy = None if ANCHORS in keys else np.stack([writer.anchor_boxes[ids[row]] for row in some])
            jobs.append(Job(photos.take(np.array(some)), keys, boxes_xyxy))
    return jobs


def _shape_order(width: int, height: int) -> tuple[bool, float, int]:
    """A model's input takes its shape from the aspect, and like shapes in a row share a batch or compiled kernels.

    The squarest, whose input is largest, come first. Buffers that grow step by step would leave 500 MB of gaps.
    """
    return width > height, max(width, height) / min(width, height), width


def _portions(rows: Sequence[int], sizes: Sequence[Sequence[int]], most_photos: int) -> Iterator[list[int]]:
    portion, pixels = list[int](), 0
    for row in rows:
        width, height = sizes[row]
        if portion and (len(portion) == most_photos or pixels + width * height > MOST_PIXELS):
            yield portion
            portion, pixels = [], 0
        portion.append(row)
        pixels += width * height
    yield portion


class SpaceEstimate(NamedTuple):
    """What a whole job will store."""

    photos: Counter[str]  # by key
    other_bytes: int

    @classmethod
    def of(cls, jobs: Sequence[Job], other_bytes: int) -> Self:
        return cls(sum((Counter(dict.fromkeys(job.keys, len(job.photos))) for job in jobs), Counter()), other_bytes)

    def require_space(self, cache: Folder, sample: Mapping[str, Table]) -> None:
        """The models' widths are known only once they have run, so the estimate is from the first photo."""
        each = {key: table.nbytes / len(table) for key, table in sample.items()}
        needed, free = self.other_bytes + sum(self.photos[key] * each[key] for key in each), cache.free_bytes()
        estimate = f"The features need about {needed / 1e6:,.1f} MB"
        if needed > free:
            raise ArcaError(
                f"{estimate}, and the disk of {cache} has {free / 1e6:,.1f} MB free. "
                "Make room, or choose another --out."
            )
        logger.info(f"{estimate}.")
