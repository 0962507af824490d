"""The `fit` command."""

import dataclasses
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arca.cache import ArcaError, Cache
from arca.cache.files import PathLike
from arca.cache.tables import PADDING
from arca.extract.devices import fastest_dtype, pick_device
from arca.train.data import load_examples
from arca.train.extensions import ExtensionFile, load_extension, settings_of
from arca.train.loop import Trainer
from arca.train.made_phrases import speaker_for
from arca.train.model import Arca
from arca.train.recipes import Recipe, resolve_recipe
from arca.train.rows import right_anchors, training_rows
from arca.train.runs import CODE_SHA256, Metrics, Run, RunRecord

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30  # saving a large head after every short epoch would slow the fit
EpochCallback = Callable[[Run, Arca, int], Metrics | None]


def fit(
    cache: PathLike,
    *,
    out: PathLike,
    recipe: str = "default",
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    datasets: Sequence[str] | None = None,
    extension: PathLike | None = None,
    device: str | None = None,
    on_epoch: EpochCallback | None = None,
) -> Path:
    """Train a head on the cache's train phrases, without boxes, or finish the same run if `out` holds it.

    `config` (a TOML file), `settings`, and then `epochs`, `seed` and `datasets` change the named recipe.
    `extension` is a Python file with a subclass of `Extension`.
    `on_epoch(run, model, epoch)` may return scores, which join that epoch's metrics. Returns the run's path.
    """
    extension_file = load_extension(extension) if extension else None
    declared = settings_of(extension_file)
    resolved = resolve_recipe(recipe, config, settings, declared, epochs=epochs, seed=seed, datasets=datasets)
    where = pick_device(device)
    Fit(Cache(cache), resolved, extension_file, where).run(Path(out), on_epoch)
    return Path(out)


class Fit:
    """A fit that is ready to start. Its `record` tells which run it will make."""

    def __init__(self, cache: Cache, recipe: Recipe, extension: ExtensionFile | None, device: torch.device) -> None:
        self.cache, features = cache, cache.settings
        if recipe.experts is not None:
            features = features.with_experts(map(cache.manifest.stored.expert, recipe.experts))
        rows, self.held_out = training_rows(cache, recipe)
        vocabulary = cache.words.words[np.setdiff1d(rows.tokens, PADDING)].tolist() if recipe.train_words else []
        examples = load_examples(cache, rows, features.experts, vocabulary, device)
        speaker = speaker_for(cache, rows, examples.detections, recipe.made_phrases)
        right, boxes = right_anchors(cache, rows, examples.detections, recipe)
        if not speaker and not rows.has_phrase.any():
            raise ArcaError(
                f"{cache.path} has no phrases, and none are made from detections. Extract with an annotation file, "
                "or use a detector with classes and a recipe with made_phrases."
            )
        recipe = recipe.for_rows(len(rows)).model_copy(update={} if speaker else {"made_phrases": 0})
        self.examples = dataclasses.replace(examples, speaker=speaker, right_anchors=right)
        with self._own_random_numbers():
            torch.manual_seed(recipe.seed)
            self.model = Arca(recipe, examples.widths, len(vocabulary), extension.extension if extension else None)
        self.record = RunRecord(
            recipe=recipe,
            extension=extension.record if extension else None,
            cache=str(cache.path.resolve()),
            features=features,
            widths=examples.widths,
            parameters=sum(parameter.numel() for parameter in self.model.parameters()),
            expressions=int(rows.has_phrase.sum()),
            boxes_trained_on=boxes,
            rows_sha256=self.examples.digest(),
            code_sha256=CODE_SHA256,
            vocabulary=tuple(vocabulary),
        )

    def run(self, out: Path, on_epoch: EpochCallback | None = None) -> Run:
        with Run.claim(out, self.record, self.examples.photo_ids.tolist()) as run, self._own_random_numbers():
            run.cache_in_use = self.cache
            if run.finished:
                logger.info(f"{out} holds this very run, finished.")
            else:
                _train(Trainer(self.model.to(self.examples.device), self.examples), run, on_epoch)
        return run

    def _own_random_numbers(self) -> AbstractContextManager[None]:
        """Seeding must not disturb the caller's."""
        device = self.examples.device
        return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _train(trainer: Trainer, run: Run, on_epoch: EpochCallback | None) -> None:
    epochs, examples = trainer.recipe.epochs, trainer.examples
    history: list[Metrics] = []
    if checkpoint := run.checkpoint():
        state, history = checkpoint
        trainer.restore(state)
        logger.info(f"Resuming after epoch {len(history)}.")
    made = f", {trainer.recipe.made_phrases} made phrases per photo and step" if examples.speaker else ""
    boxes = f", {run.record.boxes_trained_on:,} annotated boxes" if run.record.boxes_trained_on else ""
    logger.info(
        f"Training {run.record.parameters:,} parameters on {len(examples.photo_ids):,} photos, "
        f"{run.record.expressions:,} phrases{made}{boxes} "
        f"({examples.device}, {str(fastest_dtype(examples.device)).removeprefix('torch.')})."
    )
    saved_at = time.perf_counter()
    for epoch in range(len(history) + 1, epochs + 1):
        metrics = trainer.train_epoch(epoch)
        scores = (on_epoch(run, trainer.model.eval(), epoch) if on_epoch else None) or {}
        history.append(metrics | dict(scores))
        run.save_metrics(history)
        logger.info(
            f"epoch {epoch}/{epochs}  loss {metrics['loss']:.3f}  {metrics['expressions_per_second']:,.0f} phrases/s"
            + "".join(f"  {name} {score:.1f}" for name, score in scores.items())
        )
        if epoch < epochs and time.perf_counter() - saved_at > CHECKPOINT_SECONDS:
            run.save_checkpoint(trainer.state(), history)
            saved_at = time.perf_counter()
    run.finish(trainer.model)
