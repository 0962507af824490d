"""Computing whatever a cache lacks, on one rank or many. If it lacks nothing, no model is loaded."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from arca.cache.errors import ArcaError
from arca.cache.folders import Folder
from arca.cache.manifest import Manifest
from arca.cache.settings import STATES, FeatureSettings
from arca.cache.shard_lists import ShardLists
from arca.cache.shards import ShardFolder
from arca.cache.tables import Expressions, Photos, Words, phrase_id
from arca.cache.writer import CacheWriter
from arca.extract.jobs.planning import Job, SpaceEstimate, plan
from arca.extract.runtime.machine import device_name
from arca.extract.runtime.ranks import Ranks

logger = logging.getLogger(__name__)


def add_missing(
    writer: CacheWriter, photos: Photos, rows: Expressions, words: Words, images: Path, device: str | None, ranks: Ranks
) -> dict[str, str]:
    """The leader's part. Returns what is wrong with each photo that could not be decoded, by name."""
    jobs, ids, phrases = plan(writer, photos, ranks.count), photos.ids.tolist(), _lacking_states(writer, rows, words)
    total, pending = len(set(ids)), sum(len(job.photos) for job in jobs)
    logger.info(f"{total:,} photos: {total - pending:,} cached, {pending:,} to compute.")
    estimate = SpaceEstimate.of(
        jobs, sum(2 + each.count(" ") for each in phrases) * words.vectors[0].astype("f2").nbytes
    )
    ranks.from_leader((writer.settings, writer.manifest.store, writer.shard_lists.job))
    failures = _compute(writer, writer.settings, ranks.deal(jobs), images, device, ranks, estimate)
    writer.add({})
    if any(writer.missing(photo_id) for photo_id in set(ids) - failures.keys()):
        raise ArcaError(f"Other ranks' features did not reach {writer.folder}. All machines need the same --out.")
    if phrases:
        from arca.extract.jobs.token_states import compute_states

        if not jobs:
            estimate.require_space(writer.folder, {})
        compute_states(writer, phrases, device_name(device))
    return {name: failures[each] for name, each in zip(photos.names.tolist(), ids, strict=True) if each in failures}


def follow(folder: Folder, images: Path, device: str | None, ranks: Ranks) -> None:
    """The part of any rank but the leader."""
    settings, store, job = ranks.from_leader(None)
    jobs: Sequence[Job] = ranks.deal([])
    if not (Manifest.is_in(folder) and images.is_dir()):
        raise ArcaError(f"Rank {ranks.rank} does not see {folder} and {images}. All machines need to share them.")
    shard_lists = replace(ShardLists.of_new_job(ShardFolder(folder, store), settings), job=job)
    _compute(shard_lists, settings, jobs, images, device, ranks, None)


def _compute(
    store: CacheWriter | ShardLists,
    settings: FeatureSettings,
    jobs: Sequence[Job],
    images: Path,
    device: str | None,
    ranks: Ranks,
    estimate: SpaceEstimate | None,
) -> dict[str, str]:
    """Waits for all ranks, and returns the failures of all."""
    failures = {}
    if jobs:
        from arca.extract.jobs.workers import compute_features

        failures = compute_features(store, settings, jobs, images, device_name(device), ranks, estimate)
    return dict(ranks.from_all(list(failures.items())))


def _lacking_states(writer: CacheWriter, rows: Expressions, words: Words) -> list[str]:
    phrases = map(phrase_id, words.words[rows.tokens[rows.has_phrase]].tolist()) if writer.settings.text.states else ()
    return sorted(set(phrases) - writer.stored_ids[STATES])
