"""Computing the features that a cache lacks, on all cores and ranks, and storing them as they come.

If it lacks nothing, no model is loaded.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from arca.cache.errors import ArcaError
from arca.cache.folders import Folder
from arca.cache.manifest import Manifest
from arca.cache.settings import STATES, FeatureSettings
from arca.cache.shards import ShardFolder
from arca.cache.tables import AnchorFeatures, Expressions, Features, Photos, Words, phrase_id
from arca.cache.writer import CacheWriter, ShardLists
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.jobs.planning import Job, SpaceEstimate, plan
from arca.extract.photos.decoding import UnreadablePhotoError, load_surveyed
from arca.extract.runtime.machine import Cores, device_name, reuse_freed_memory
from arca.extract.runtime.ranks import Ranks
from arca.extract.runtime.threads import LIMITS

logger = logging.getLogger(__name__)


SHARD_PHOTOS, SHARD_BYTES, SHARD_SECONDS = 2048, 2**26, 30  # a shard is closed at whichever comes first
Failure = tuple[str, str]  # the id of a photo that cannot be decoded, and what is wrong with it


def add_missing(
    writer: CacheWriter, photos: Photos, rows: Expressions, words: Words, images: Path, device: str | None, ranks: Ranks
) -> dict[str, str]:
    """Compute and store all that the cache lacks. The leader calls this, and deals jobs to the other ranks.

    Returns what is wrong with each photo that could not be decoded, by name.
    """
    jobs = plan(writer, photos, ranks.count)
    phrases = _lacking_states(writer, rows, words)
    ids = photos.ids.tolist()
    total, pending = len(set(ids)), sum(len(job.photos) for job in jobs)
    logger.info(f"{total:,} photos: {total - pending:,} cached, {pending:,} to compute.")
    tokens = sum(2 + each.count(" ") for each in phrases)  # [CLS] and each word
    estimate = SpaceEstimate(jobs, tokens * words.vectors[0].astype(np.float16).nbytes)
    ranks.from_leader((writer.settings, writer.manifest.store, writer.shard_lists.job))
    own_failures = _compute_features(writer, writer.settings, ranks.deal(jobs), images, device, ranks, estimate)
    failures = dict(ranks.from_all(own_failures))
    writer.add({})  # lists what the other ranks have stored
    if any(writer.missing(photo_id) for photo_id in set(ids) - failures.keys()):
        raise ArcaError(f"Other ranks' features did not reach {writer.folder}. All machines need the same --out.")
    if phrases:
        if not jobs:
            estimate.require_space(writer.folder, {})
        _compute_states(writer, phrases, device_name(device))
    return {name: failures[each] for name, each in zip(photos.names.tolist(), ids, strict=True) if each in failures}


def follow(folder: Folder, images: Path, device: str | None, ranks: Ranks) -> None:
    """Compute and store the jobs that the leader deals to this rank. All other ranks call this."""
    settings, store, job = ranks.from_leader(None)
    jobs: Sequence[Job] = ranks.deal([])
    if not (Manifest.is_in(folder) and images.is_dir()):
        raise ArcaError(f"Rank {ranks.rank} does not see {folder} and {images}. All machines need to share them.")
    shard_lists = replace(ShardLists.of_new_job(ShardFolder(folder, store), settings), job=job)
    ranks.from_all(_compute_features(shard_lists, settings, jobs, images, device, ranks, None))


def _lacking_states(writer: CacheWriter, rows: Expressions, words: Words) -> list[str]:
    """Return the ids of the phrases whose token states the cache should have, and does not."""
    phrases = map(phrase_id, words.words[rows.tokens[rows.has_phrase]].tolist()) if writer.settings.text.states else ()
    return sorted(set(phrases) - writer.stored_ids[STATES])


class JobResult(NamedTuple):
    """The tables that were computed for one job, and the photos in it that could not be decoded."""

    photos: int
    tables: dict[str, AnchorFeatures]
    failures: list[Failure]


class ShardBuffer:
    """A buffer of tables, which it writes as shards once they are many, large or old enough."""

    def __init__(self, store: CacheWriter | ShardLists) -> None:
        self.store = store
        self.unsaved: list[Mapping[str, Features]] = []
        self.photos = self.bytes = 0
        self.saved_at = time.perf_counter()

    def add(self, tables: Mapping[str, Features], photos: int = 0) -> None:
        self.unsaved.append(tables)
        self.photos += photos
        self.bytes += sum(table.nbytes for table in tables.values())
        is_full = self.photos >= SHARD_PHOTOS or self.bytes >= SHARD_BYTES
        if is_full or time.perf_counter() - self.saved_at > SHARD_SECONDS:
            self.save()

    def save(self) -> None:
        """Write what the buffer holds. A signal interrupts only the main thread, which then waits for the write."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self._write).result()

    close = save  # for `closing`, so that finished work is also stored after Ctrl-C or an error

    def _write(self) -> None:
        """Write a shard for each key, grouping photos by the keys that they lacked: a group is kept or lost whole."""
        alike = defaultdict(list)
        for tables in self.unsaved:
            alike[tuple(tables)].append(tables)
        self.unsaved.clear()
        for keys, parts in alike.items():
            self.store.add({key: type(parts[0][key]).join([tables[key] for tables in parts]) for key in keys})
        self.photos = self.bytes = 0
        self.saved_at = time.perf_counter()


def _compute_features(
    store: CacheWriter | ShardLists,
    settings: FeatureSettings,
    jobs: Sequence[Job],
    images: Path,
    device: str | None,
    ranks: Ranks,
    estimate: SpaceEstimate | None,
) -> list[Failure]:
    """Compute and store the features of this rank's jobs, and return the photos that could not be decoded."""
    if not jobs:
        return []
    device = device_name(device)
    reuse_freed_memory()
    if device == "cpu":  # where a batch is no faster
        jobs = [job.take(slice(row, row + 1)) for job in jobs for row in range(len(job.photos))]
    cores, total = Cores.for_many_photos(), sum(len(job.photos) for job in jobs)
    encoder = PhotoEncoder(settings, {job.keys for job in jobs}, device, cores)
    shards, failures = ShardBuffer(store), []
    started = time.perf_counter()
    results = on_all_cores(lambda job: _run(job, encoder, images), jobs, cores)
    with closing(shards), closing(results), tqdm(total=total, desc="extract", unit="photo", **ranks.bar_options) as bar:
        for result in results:
            shards.add(result.tables, result.photos)
            failures += result.failures
            bar.update(result.photos)
            if result.tables and estimate:
                with bar.external_write_mode():  # or its message would run on from the bar
                    estimate.require_space(store.folder, result.tables)
                estimate = None
    done, seconds = total - len(failures), time.perf_counter() - started
    on_rank = f" on rank {ranks.rank} of {ranks.count}" if ranks.count > 1 else ""
    logger.info(f"Computed {done:,} photos{on_rank} in {seconds:.1f} s ({done / seconds:.2f} photos/s).")
    return failures


def _compute_states(writer: CacheWriter, phrase_ids: Sequence[str], device: str) -> None:
    """Compute and store the language model's token states for these phrases."""
    import torch

    from arca.extract.text.language_model import LanguageModel

    model = LanguageModel(writer.settings.text, torch.device(device))
    shards = ShardBuffer(writer)
    with closing(shards), tqdm(total=len(phrase_ids), desc="token states", unit="phrase") as bar:
        for table in model.tables(sorted(phrase_ids, key=len)):  # like lengths together need little padding
            shards.add({STATES: table})
            bar.update(int((table.phrases != "").sum()))


def _run(job: Job, encoder: PhotoEncoder, folder: Path) -> JobResult:
    """Decode a job's photos, and encode those that can be decoded."""
    images, failures = {}, []
    for row in range(len(job.photos)):
        try:
            images[row] = load_surveyed(job.photos, row, folder, encoder.settings.detector.size)
        except UnreadablePhotoError as error:
            failures.append((job.photos.ids[row], str(error)))
    photos, keys, boxes_xyxy = job.take(np.array(list(images), int))
    tables = encoder(keys, photos, list(images.values()), boxes_xyxy) if images else {}
    return JobResult(len(job.photos), tables, failures)


@contextmanager
def worker_pool(cores: Cores) -> Iterator[ThreadPoolExecutor]:
    """Start a thread for each worker, and keep each to its share of the cores."""
    with LIMITS.of(cores.threads):
        pool = ThreadPoolExecutor(cores.workers)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def on_all_cores[Task, Result](work: Callable[[Task], Result], jobs: Iterable[Task], cores: Cores) -> Generator[Result]:
    """Run the jobs on threads and yield their results in order. Few run ahead, so memory stays bounded."""
    running: deque[Future[Result]] = deque()
    with worker_pool(cores) as pool:
        for job in jobs:
            running.append(pool.submit(work, job))
            # What is ready goes out at once, as the next job may have to wait for a camera.
            while running and (running[0].done() or len(running) > 4 * cores.workers):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
