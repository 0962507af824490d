"""Computing the features that a cache lacks, on all cores, and storing them as they come."""

import logging
import shutil
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from arca.cache import ArcaError
from arca.cache.settings import ANCHORS
from arca.cache.tables import AnchorFeatures, Photos
from arca.cache.writer import CacheWriter
from arca.extract.devices import reuse_freed_memory
from arca.extract.encoder import PhotoEncoder
from arca.extract.photos import UnreadablePhotoError, load_surveyed

logger = logging.getLogger(__name__)

SHARD_PHOTOS, SHARD_SECONDS = 2048, 30  # a shard is closed at whichever comes first
MAX_WORKERS = 8  # beyond this they would queue for the interpreter
GPU_BATCH = 16


class Job(NamedTuple):
    """Photos that lack the same features, and have one size: padding would change a detector's output."""

    photos: Photos
    keys: tuple[str, ...]


class Outcome(NamedTuple):
    photos: int
    tables: dict[str, AnchorFeatures]
    failures: list[str]


def compute_features(writer: CacheWriter, photos: Photos, folder: Path, device: torch.device) -> list[str]:
    """Add these distinct photos' missing features to the cache. Returns a line for each that could not be decoded."""
    reuse_freed_memory()
    jobs = _plan(writer, photos, GPU_BATCH if device.type == "cuda" else 1)
    encoder = PhotoEncoder(writer.settings, {key for job in jobs for key in job.keys}, device)
    failures: list[str] = []
    unsaved: list[Outcome] = []
    space_checked = False
    started = saved_at = time.perf_counter()
    outcomes = _on_all_cores(lambda job: _run(job, encoder, writer, folder), jobs)
    try:
        with closing(outcomes), tqdm(total=len(photos), desc="extract", unit="photo") as bar:
            for outcome in outcomes:
                unsaved.append(outcome)
                failures += outcome.failures
                bar.update(outcome.photos)
                if outcome.tables and not space_checked:
                    _require_space(writer.path, outcome, len(photos))
                    space_checked = True
                full = sum(waiting.photos for waiting in unsaved) >= SHARD_PHOTOS
                if full or time.perf_counter() - saved_at > SHARD_SECONDS:
                    _save(writer, unsaved)
                    saved_at = time.perf_counter()
    finally:  # also on Ctrl-C
        _save(writer, unsaved)
    done, seconds = len(photos) - len(failures), time.perf_counter() - started
    logger.info(f"Computed {done:,} photos in {seconds:.1f} s ({done / seconds:.2f} photos/s).")
    return failures


def _plan(writer: CacheWriter, photos: Photos, batch: int) -> list[Job]:
    alike = defaultdict(list)
    for row, (photo_id, size) in enumerate(zip(photos.ids.tolist(), photos.sizes.tolist(), strict=True)):
        alike[writer.missing(photo_id), tuple(size)].append(row)
    # Like sizes in a row also let the backend reuse the kernels that it built for that size.
    return [
        Job(photos.take(np.array(rows[start : start + batch])), keys)
        for (keys, _), rows in sorted(alike.items())
        for start in range(0, len(rows), batch)
    ]


def _run(job: Job, encoder: PhotoEncoder, writer: CacheWriter, folder: Path) -> Outcome:
    images, failures = {}, []
    for row in range(len(job.photos)):
        try:
            images[row] = load_surveyed(job.photos, row, folder, encoder.settings.detector.size)
        except UnreadablePhotoError as error:
            failures.append(str(error))
    tables: dict[str, AnchorFeatures] = {}
    if images:
        photos, decoded = job.photos.take(np.array(list(images))), list(images.values())
        if ANCHORS in job.keys:
            tables[ANCHORS] = anchors = encoder.anchors(photos, decoded)
            boxes_xyxy = anchors.boxes_xyxy
        else:
            boxes_xyxy = np.stack([writer.anchor_boxes[photo_id] for photo_id in photos.ids.tolist()])
        tables |= {key: encoder.pooled(key, photos, decoded, boxes_xyxy) for key in job.keys if key != ANCHORS}
    return Outcome(len(job.photos), tables, failures)


def _require_space(cache: Path, first: Outcome, photos: int) -> None:
    """The models' widths are known only once they have run, so the estimate is from the first photo."""
    arrays = [array for table in first.tables.values() for array in vars(table).values()]
    needed, free = sum(array[0:1].nbytes for array in arrays) * photos, shutil.disk_usage(cache).free
    if needed > free:
        raise ArcaError(
            f"{photos:,} photos need about {needed / 1e6:,.0f} MB, and the disk of {cache} has {free / 1e6:,.0f} MB "
            "free. Make room, or choose another --out."
        )


def _save(writer: CacheWriter, unsaved: list[Outcome]) -> None:
    parts = defaultdict(list)
    for outcome in unsaved:
        for key, table in outcome.tables.items():
            parts[key].append(table)
    unsaved.clear()
    if parts:
        writer.add({key: type(tables[0]).join(tables) for key, tables in parts.items()})


def _on_all_cores(work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
    """A job per core beats all cores on one job: no core waits for another, and decoding overlaps with the models."""
    cores = torch.get_num_threads()
    workers = min(cores, MAX_WORKERS)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores // workers,))
    running: deque[Future[Outcome]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 4 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
