"""Computing the features that a cache lacks, on all cores, and storing them as they come."""

import logging
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from arca.cache.settings import FeatureSettings
from arca.cache.shard_lists import ShardLists
from arca.cache.tables import AnchorFeatures
from arca.cache.writer import CacheWriter
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.jobs.planning import Job, SpaceEstimate
from arca.extract.photos.decoding import UnreadablePhotoError, load_surveyed
from arca.extract.runtime.machine import Cores, reuse_freed_memory
from arca.extract.runtime.ranks import Ranks

logger = logging.getLogger(__name__)

SHARD_PHOTOS, SHARD_BYTES, SHARD_SECONDS = 2048, 2**26, 30  # a shard is closed at whichever comes first


class Outcome(NamedTuple):
    photos: int
    tables: dict[str, AnchorFeatures]
    failures: dict[str, str]  # by photo id

    @property
    def bytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())


def compute_features(
    store: CacheWriter | ShardLists,
    settings: FeatureSettings,
    jobs: Sequence[Job],
    images: Path,
    device: str,
    ranks: Ranks,
    estimate: SpaceEstimate | None,
) -> dict[str, str]:
    """Store this rank's jobs' features. Returns what is wrong with each photo that could not be decoded, by id."""
    reuse_freed_memory()
    if device == "cpu":  # where a batch is no faster
        jobs = [job.take(slice(row, row + 1)) for job in jobs for row in range(len(job.photos))]
    cores, total = Cores.for_many_photos(), sum(len(job.photos) for job in jobs)
    encoder = PhotoEncoder(settings, {job.keys for job in jobs}, device, cores)
    failures: dict[str, str] = {}
    unsaved: list[Outcome] = []
    unsaved_photos = unsaved_bytes = 0
    started = saved_at = time.perf_counter()
    outcomes = _on_all_cores(lambda job: _run(job, encoder, images), jobs, cores)
    try:
        with closing(outcomes), tqdm(total=total, desc="extract", unit="photo", **ranks.bar_options) as bar:
            for outcome in outcomes:
                unsaved.append(outcome)
                unsaved_photos, unsaved_bytes = unsaved_photos + outcome.photos, unsaved_bytes + outcome.bytes
                failures |= outcome.failures
                bar.update(outcome.photos)
                if outcome.tables and estimate:
                    with bar.external_write_mode():  # or its message would run on from the bar
                        estimate.require_space(store.folder, outcome.tables)
                    estimate = None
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


def _save(store: CacheWriter | ShardLists, unsaved: list[Outcome]) -> None:
    """A shard for each key. Photos that lacked other features go apart, as anchors and experts stand or fall as one."""
    alike = defaultdict(list)
    for outcome in unsaved:
        alike[tuple(outcome.tables)].append(outcome.tables)
    unsaved.clear()
    for keys, parts in alike.items():
        store.add({key: type(parts[0][key]).join([tables[key] for tables in parts]) for key in keys})


def _on_all_cores(work: Callable[[Job], Outcome], jobs: Sequence[Job], cores: Cores) -> Generator[Outcome, None, None]:
    """The jobs' outcomes, in order. Few are computed ahead, so memory does not grow with their number."""
    running: deque[Future[Outcome]] = deque()
    with _threads_for_each_worker(cores.threads):
        pool = ThreadPoolExecutor(cores.workers)
        try:
            for job in jobs:
                running.append(pool.submit(work, job))
                if len(running) > 4 * cores.workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _threads_for_each_worker(count: int) -> Iterator[None]:
    """Left alone, NumPy and torch would each spread every worker's arithmetic over all cores."""
    with ExitStack() as limits:
        if torch := sys.modules.get("torch"):  # threads that start from now on inherit its setting
            limits.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        limits.enter_context(threadpool_limits(1, user_api="blas"))
        yield
