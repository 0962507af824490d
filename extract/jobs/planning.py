"""Dividing the photos that lack features into pieces of work."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from arca.cache.errors import ArcaError
from arca.cache.folders import Folder
from arca.cache.settings import ANCHORS
from arca.cache.tables import Photos, Table, distinct
from arca.cache.writer import CacheWriter

logger = logging.getLogger(__name__)

MOST_PHOTOS, MOST_PIXELS = 32, 2**24  # of a job, whose photos are all decoded at once


class Job(NamedTuple):
    """A job is some photos that lack the same features. They are alike in shape, so a GPU needs few batches."""

    photos: Photos
    keys: tuple[str, ...]
    boxes_xyxy: np.ndarray | None  # of their anchors, if those are stored already

    def take(self, rows: np.ndarray | slice) -> Job:
        return Job(self.photos.take(rows), self.keys, None if self.boxes_xyxy is None else self.boxes_xyxy[rows])


def plan(writer: CacheWriter, photos: Photos, ranks: int) -> list[Job]:
    """Divide the photos that lack features into jobs, enough for all ranks. Identical files are computed once."""
    lacking = defaultdict(list)
    ids, sizes = photos.ids.tolist(), photos.sizes.tolist()
    for row in distinct(photos.ids)[0].tolist():
        if keys := writer.missing(ids[row]):
            lacking[keys].append(row)
    jobs = []
    for keys, rows in sorted(lacking.items()):
        rows.sort(key=lambda row: _shape_order(*sizes[row]))
        for some in _split_by_size(rows, sizes, min(MOST_PHOTOS, -(-len(rows) // ranks))):
            boxes_xyxy = None if ANCHORS in keys else np.stack([writer.anchor_boxes[ids[row]] for row in some])
            jobs.append(Job(photos.take(np.array(some)), keys, boxes_xyxy))
    return jobs


def _shape_order(width: int, height: int) -> tuple[bool, float, int]:
    """Return a sort key that puts photos of like shape together, so that they share a batch or compiled kernels.

    The squarest, whose input is largest, come first. Buffers that grow step by step would leave 500 MB of gaps.
    """
    return width > height, max(width, height) / min(width, height), width


def _split_by_size(rows: Sequence[int], sizes: Sequence[Sequence[int]], most_photos: int) -> Iterator[list[int]]:
    """Cut the rows into groups of at most `most_photos` photos and, but for a single photo, `MOST_PIXELS` pixels."""
    group, pixels = list[int](), 0
    for row in rows:
        width, height = sizes[row]
        if group and (len(group) == most_photos or pixels + width * height > MOST_PIXELS):
            yield group
            group, pixels = [], 0
        group.append(row)
        pixels += width * height
    yield group


class SpaceEstimate(NamedTuple):
    """The work that an extraction has to do, from which the disk space that it needs is estimated."""

    jobs: Sequence[Job]
    other_bytes: int  # for token states

    def require_space(self, cache: Folder, sample: Mapping[str, Table]) -> None:
        """Log the space that is needed, or raise an error if the cache's disk lacks it.

        The models' widths are known only once they have run, so `sample` holds the first photos' tables.
        """
        each = {key: table.nbytes / len(table) for key, table in sample.items()}
        needed = self.other_bytes + sum(len(job.photos) * each.get(key, 0) for job in self.jobs for key in job.keys)
        free = cache.free_bytes()
        estimate = f"The features need about {needed / 1e6:,.1f} MB"
        if needed > free:
            shortage = f"{estimate}, and the disk of {cache} has {free / 1e6:,.1f} MB free."
            raise ArcaError(f"{shortage} Make room, or choose another --out.")
        logger.info(f"{estimate}.")
