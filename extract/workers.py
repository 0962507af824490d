"""Computing the features that a cache lacks, on all cores, and storing them as they come."""

import logging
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

from arca.cache.receipts import Receipts
from arca.cache.settings import FeatureSettings
from arca.cache.tables import AnchorFeatures
from arca.cache.writer import CacheWriter
from arca.extract.devices import reuse_freed_memory
from arca.extract.encoder import PhotoEncoder
from arca.extract.jobs import Demand, Job
from arca.extract.photos import UnreadablePhotoError, load_surveyed
from arca.extract.ranks import Ranks

logger = logging.getLogger(__name__)

SHARD_PHOTOS, SHARD_BYTES, SHARD_SECONDS = 2048, 2**26, 30  # a shard is closed at whichever comes first
MAX_WORKERS = 8  # beyond this they would queue for the interpreter


class Outcome(NamedTuple):
    photos: int
    tables: dict[str, AnchorFeatures]
    failures: dict[str, str]  # by photo id

    @property
    def bytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())


def compute_features(
    store: CacheWriter | Receipts,
    settings: FeatureSettings,
    jobs: Sequence[Job],
    images: Path,
    device: torch.device,
    ranks: Ranks,
    demand: Demand | None,
) -> dict[str, str]:
    """Store this rank's jobs' features. Returns what is wrong with each photo that could not be decoded, by id."""
    reuse_freed_memory()
    if device.type == "cpu":  # where a batch is no faster
        jobs = [job.take(slice(row, row + 1)) for job in jobs for row in range(len(job.photos))]
    encoder, total = PhotoEncoder(settings, {job.keys for job in jobs}, device), sum(len(job.photos) for job in jobs)
    failures: dict[str, str] = {}
    unsaved: list[Outcome] = []
    unsaved_photos = unsaved_bytes = 0
    started = saved_at = time.perf_counter()
    outcomes = _on_all_cores(lambda job: _run(job, encoder, images), jobs)
    try:
        with closing(outcomes), tqdm(total=total, desc="extract", unit="photo", **ranks.bar_options) as bar:
            for outcome in outcomes:
                unsaved.append(outcome)
                unsaved_photos, unsaved_bytes = unsaved_photos + outcome.photos, unsaved_bytes + outcome.bytes
                failures |= outcome.failures
                bar.update(outcome.photos)
                if outcome.tables and demand:
                    demand.require_space(store.folder, outcome.tables)
                    demand = None
                full = unsaved_photos >= SHARD_PHOTOS or unsaved_bytes >= SHARD_BYTES
                if full or time.perf_counter() - saved_at > SHARD_SECONDS:
                    _save(store, unsaved)
                    saved_at, unsaved_photos, unsaved_bytes = time.perf_counter(), 0, 0
    finally:  # also on Ctrl-C
        _save(store, unsaved)
    done, seconds = total - len(failures), time.perf_counter() - started
    on_rank = f" on rank {ranks.rank} of {ranks.count}" if ranks.count > 1 else ""
    logger.info(f"Computed {done:,} photos{on_rank} in {seconds:.1f} s ({done / seconds:.2f} photos/s).")
    return failures


def _run(job: Job, encoder: PhotoEncoder, folder: Path) -> Outcome:
    images, failures = {}, {}
    for row in range(len(job.photos)):
        try:
            images[row] = load_surveyed(job.photos, row, folder, encoder.settings.detector.size)
        except UnreadablePhotoError as error:
            failures[job.photos.ids[row]] = str(error)
    photos, keys, boxes_xyxy = job.take(np.array(list(images), int))
    return Outcome(
        len(job.photos), encoder(keys, photos, list(images.values()), boxes_xyxy) if images else {}, failures
    )


def _save(store: CacheWriter | Receipts, unsaved: list[Outcome]) -> None:
    """A shard for each key. Photos that lacked other features go apart, as anchors and experts stand or fall as one."""
    alike = defaultdict(list)
    for outcome in unsaved:
        alike[tuple(outcome.tables)].append(outcome.tables)
    unsaved.clear()
    for keys, parts in alike.items():
        store.add({key: type(parts[0][key]).join([tables[key] for tables in parts]) for key in keys})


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
