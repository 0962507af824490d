"""The run folder. It holds JSON and safetensors only, so opening one never runs code."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from arca.cache import Cache
from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike, digest, file_digest, is_url, publish
from arca.cache.folders import DiskFolder
from arca.cache.records import differences, parse_json
from arca.cache.tables import Expressions, unknown_fingerprints
from arca.extract.runtime.ranks import Ranks
from arca.extract.text.tokens import warn_of_cuts
from arca.train.extensions import Extension, load_extension
from arca.train.model.interface import Head
from arca.train.records import RunFolder, RunRecord

logger = logging.getLogger(__name__)

WEIGHTS, CHECKPOINT, METRICS = "weights.safetensors", "checkpoint.safetensors", "metrics.jsonl"
PHOTO_IDS, FINGERPRINTS = "train_photos.txt", "train_fingerprints.safetensors"
Metrics = Mapping[str, float]


class TrainPhotos(NamedTuple):
    """The photos that a run was trained on."""

    ids: list[str]
    fingerprints: np.ndarray  # zeros where they are unknown, as in a run of format 1 or 2


class Run(RunFolder):
    """A run's folder, with its record, weights, metrics and checkpoint."""

    @staticmethod
    @contextmanager
    def claim(path: Path, record: RunRecord, photos: TrainPhotos) -> Iterator[None]:
        """Start this run in a folder, or reopen it if the folder holds the same one."""
        DiskFolder(path).require_own(RunRecord.FILE, RunRecord.KIND)
        with DiskFolder(path).sole_writer():
            if RunRecord.is_in(path) and (found := differences(RunRecord.read(path).identity(), record.identity())):
                raise ArcaError(f"{path} holds another run. Choose another --out, or delete it. There,{listing(found)}")
            record.write(path)
            publish(path / PHOTO_IDS, "".join(f"{photo_id}\n" for photo_id in photos.ids))
            # The tensor is named after its photos, so that another run's cannot pass for it.
            _write_tensors(path / FINGERPRINTS, {record.photos_sha256: torch.from_numpy(photos.fingerprints)})
            yield

    @property
    def finished(self) -> bool:
        return (self.path / WEIGHTS).is_file()

    def train_photos(self) -> TrainPhotos:
        """Read the list of train photos. It is checked, as one that is cut off would hide photos that were seen."""
        path, expected = self.path / PHOTO_IDS, self.record.photos_sha256
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
        ids = text.split()
        # Without a digest, all that is known is that every fit has two photos.
        if not (digest(ids) == expected if expected else len(ids) > 1 and text.endswith("\n")):
            raise ArcaError(f"{path} is missing or damaged. Put it back, or run the same fit command again.")
        if not expected:
            return TrainPhotos(ids, unknown_fingerprints(len(ids)))
        path = self.path / FINGERPRINTS
        tensors = _read_tensors(path)[0] if path.is_file() else {}
        if expected not in tensors:
            raise ArcaError(f"{path} is missing, or another run's. Put it back, or run the same fit command again.")
        return TrainPhotos(ids, tensors[expected].numpy())

    def open_cache(self, path: PathLike | None = None) -> Cache:
        """Open a cache that has this run's features. By default, it is the one that the run was fitted on."""
        if path is None and not self.record.cache:
            raise ArcaError("The pretrained head comes without a cache. Name one that the default preset has made.")
        if path is None and not (is_url(self.record.cache) or Path(self.record.cache).exists()):
            raise ArcaError(f"{self.path} was fitted on {self.record.cache}, which is gone. Name the cache as well.")
        cache = Cache(self.record.cache if path is None else path, self.record.features.text)
        stored, needed = cache.stored, self.record.features
        problems = stored.conflicts(needed)
        problems += [f"the expert {expert.name} is missing" for expert in stored.lacks(needed)]
        if problems:
            raise ArcaError(
                f"The cache {cache.path} was made with other settings than {self.path} was fitted on. "
                f"Extract with the run's settings. In the cache,{listing(problems)}"
            )
        return cache

    def warn_of_cuts(self, cache: Cache, rows: Expressions) -> None:
        """Warn of phrases that are cut short, whether by the run or by the cache. Fine-tuning reads the text itself."""
        own, cached = self.record.max_words, 0 if self.record.method.fine_tunes else cache.settings.text.max_tokens
        is_own = not cached or 0 < own <= cached
        warn_of_cuts(rows, own if is_own else cached, cache.settings.text, self.path if is_own else cache.path)

    def load_model(self, device: torch.device, extension_file: PathLike | None = None) -> Head:
        record, weights, extension = self.record, self.weights(), self._extension(extension_file)
        with torch.random.fork_rng([]):
            model = record.method.build_head(self.models(), record.widths, len(record.vocabulary), extension, device)
        try:
            model.load_state_dict({k: v for k, v in weights.items() if extension or not k.startswith("extension.")})
        except RuntimeError as error:
            raise ArcaError(f"{self.path / WEIGHTS} does not fit the recipe in {RunRecord.FILE}: {error}") from error
        return model.to(device).eval()

    def weights(self) -> dict[str, Tensor]:
        if not self.finished:
            raise ArcaError(f"The fit in {self.path} did not finish. Run the same fit command again.")
        return _read_tensors(self.path / WEIGHTS)[0]

    def _extension(self, file: PathLike | None) -> type[Extension] | None:
        """Load the extension that predictions need, if any. The user names its file, as a run may not run code."""
        needed = self.record.extension
        if file and not needed:
            raise ArcaError(f"{self.path} was fitted without an extension. Leave out --extension.")
        if not (needed and needed.changes_the_head):
            if file:
                logger.info(f"{file} is not run: the extension of {self.path} only added losses to its fit.")
            return None
        if not file:
            raise ArcaError(f"The head in {self.path} has a module from {needed.file}. Name that with --extension.")
        if not Path(file).is_file() or file_digest(Path(file)) != needed.sha256:
            raise ArcaError(f"{file} is not the extension that {self.path} was fitted with, or has changed since.")
        return load_extension(file).extension

    def metrics(self) -> list[Metrics]:
        path = self.path / METRICS
        try:
            return [parse_json(line) for line in path.read_text().splitlines()] if path.is_file() else []
        except ValueError as error:
            raise ArcaError(f"{path} is damaged. The run works without it.") from error

    def save_metrics(self, history: Sequence[Metrics]) -> None:
        publish(self.path / METRICS, "".join(json.dumps(metrics) + "\n" for metrics in history))

    def checkpoint(self) -> tuple[dict[str, Tensor], list[Metrics]] | None:
        """Read the trainer's state and the metrics of the epochs that led to it, if there is a checkpoint."""
        if not (self.path / CHECKPOINT).is_file():
            return None
        state, notes = _read_tensors(self.path / CHECKPOINT)
        return state, parse_json(notes["history"])

    def save_checkpoint(self, state: Mapping[str, Tensor], history: Sequence[Metrics]) -> None:
        """Write a checkpoint. `state` is on the host and contiguous, as `host_copy` makes it."""
        _write_tensors(self.path / CHECKPOINT, state, history=json.dumps(history))

    def finish(self, model: Head) -> None:
        _write_tensors(self.path / WEIGHTS, host_copy(model.state_dict()))
        (self.path / CHECKPOINT).unlink(missing_ok=True)


class RunInProgress(Run):
    """The run that a fit's callback is given. Its cache is as the fit opened it, even if that has changed since."""

    def __init__(self, path: PathLike, cache: Cache) -> None:
        super().__init__(path)
        self._cache = cache

    def open_cache(self, path: PathLike | None = None) -> Cache:
        return self._cache if path is None else super().open_cache(path)


def cache_for_fit(path: PathLike, out: Path, ranks: Ranks) -> Cache:
    """Open a fit's cache. If `out` holds a run that was begun before the cache's words changed, it keeps its own."""
    begun = RunRecord.read(out).features.text if ranks.leads and RunRecord.is_in(out) else None
    cache = Cache(path, ranks.from_leader(begun))
    if cache.settings != cache.manifest.settings:
        logger.warning(
            f"{out} goes on with the earlier words and subjects of {cache.path}, from {cache.settings.text.name}. "
            "To fit with the current ones, choose another --out."
        )
    return cache


def host_copy(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors as safetensors wants them: on the host, contiguous, and with tied ones parted."""
    return {name: each.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, each in tensors.items()}


def _write_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: str) -> None:
    publish(path, save(dict(tensors), {"checksum": _checksum(tensors, notes), **notes}))


def _read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read and verify a file's tensors and notes.

    The tensors are copied, or they would keep the file mapped, and Windows could not replace or delete it.
    """
    with suppress(SafetensorError), safe_open(path, "pt") as file:
        names, notes = file.keys(), file.metadata() or {}
        tensors = {name: file.get_tensor(name).clone() for name in names}
        if notes.pop("checksum", None) == _checksum(tensors, notes):
            return tensors, notes
    raise ArcaError(f"{path} is damaged. Delete it, and run the same fit command again.")


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    parts = (part for name in sorted(tensors) for part in (name, tensors[name].numpy().data))
    return digest(chain(parts, *sorted(notes.items())))
