"""The `fit` command."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arca.cache import Cache
from arca.cache.files import PathLike
from arca.cache.tables import PADDING
from arca.extract.devices import fastest_dtype, pick_device
from arca.train.data import load_examples
from arca.train.loop import Trainer
from arca.train.model import Arca
from arca.train.recipes import Recipe, resolve_recipe
from arca.train.rows import training_rows
from arca.train.runs import Metrics, Run, RunRecord, code_digest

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
    device: str | None = None,
    on_epoch: EpochCallback | None = None,
) -> Path:
    """Train a head on the cache's train phrases, without boxes, or finish the same run if `out` holds it.

    `config` (a TOML file), `settings`, and then `epochs`, `seed` and `datasets` change the named recipe.
    `on_epoch(run, model, epoch)` may return scores, which join that epoch's metrics. Returns the run's path.
    """
    shortcuts = {"epochs": epochs, "seed": seed, "datasets": datasets}
    changes = dict(settings or {}) | {key: value for key, value in shortcuts.items() if value is not None}
    resolved, where = resolve_recipe(recipe, config, changes), pick_device(device)
    # Seeding must not disturb the caller's own random numbers.
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        trainer, record = _prepare(Cache(cache), resolved, where)
        with Run.claim(Path(out), record, trainer.examples.photo_ids.tolist()) as run:
            if run.finished:
                logger.info(f"{out} holds this very run, finished.")
            else:
                _train(trainer, run, on_epoch)
    return Path(out)


def _prepare(cache: Cache, recipe: Recipe, device: torch.device) -> tuple[Trainer, RunRecord]:
    features = cache.settings
    if recipe.experts is not None:
        features = features.with_experts(map(cache.manifest.stored.expert, recipe.experts))
    rows = training_rows(cache, recipe)
    vocabulary = cache.words.words[np.setdiff1d(rows.tokens, PADDING)].tolist() if recipe.train_words else []
    examples = load_examples(cache, rows, features.experts, vocabulary, device)
    torch.manual_seed(recipe.seed)
    model = Arca(recipe, examples.widths, len(vocabulary)).to(device)
    record = RunRecord(
        recipe=recipe,
        cache=str(cache.path.resolve()),
        features=features,
        widths=examples.widths,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        expressions=len(examples),
        rows_sha256=examples.digest(),
        code_sha256=code_digest(),
        vocabulary=tuple(vocabulary),
    )
    return Trainer(model, examples), record


def _train(trainer: Trainer, run: Run, on_epoch: EpochCallback | None) -> None:
    epochs, examples = trainer.recipe.epochs, trainer.examples
    history: list[Metrics] = []
    if checkpoint := run.checkpoint():
        state, history = checkpoint
        trainer.restore(state)
        logger.info(f"Resuming after epoch {len(history)}.")
    logger.info(
        f"Training {run.record.parameters:,} parameters on {len(examples):,} phrases of {len(examples.photo_ids):,} "
        f"photos ({examples.device}, {str(fastest_dtype(examples.device)).removeprefix('torch.')})."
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
