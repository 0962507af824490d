"""Carrying a fit through its epochs, with checkpoints from which it resumes."""

import logging
import time
from collections.abc import Callable

from arca.extract.runtime.devices import fastest_dtype
from arca.train.loop import Trainer
from arca.train.model.interface import Head
from arca.train.runs import Metrics, Run, RunRecord

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30  # saving a large head after every short epoch would slow the fit
EpochCallback = Callable[[Run, Head, int], Metrics | None]


def lead(trainer: Trainer, run: Run, on_epoch: EpochCallback | None) -> None:
    """Train, score and save each epoch. The only process does this, or the first one under torchrun."""
    if trainer.ranks.from_leader(run.finished):
        logger.info(f"{run.path} holds this very run, finished.")
        return
    epochs, history = trainer.recipe.epochs, list[Metrics]()
    if checkpoint := trainer.ranks.from_leader(run.checkpoint()):
        trainer.restore(checkpoint[0])
        history = checkpoint[1]
        logger.info(f"Resuming after epoch {len(history)}.")
    _announce(trainer, run.record)
    unsaved, saved_at = None, time.perf_counter()
    try:
        for epoch in range(len(history) + 1, epochs + 1):
            metrics = trainer.train_epoch(epoch)
            scores = (on_epoch(run, trainer.model.eval(), epoch) if on_epoch else None) or {}
            history = [*history, metrics | dict(scores)]
            unsaved = trainer.state(), history
            run.save_metrics(history)
            rate, scored = metrics["expressions_per_second"], "".join(f"  {k} {v:.1f}" for k, v in scores.items())
            logger.info(f"epoch {epoch}/{epochs}  loss {metrics['loss']:.3f}  {rate:,.0f} phrases/s{scored}")
            if epoch < epochs and time.perf_counter() - saved_at > CHECKPOINT_SECONDS:
                run.save_checkpoint(*unsaved)
                unsaved, saved_at = None, time.perf_counter()
    except BaseException:  # Ctrl-C, a loss that is not finite, a cache that is gone
        if unsaved:
            run.save_checkpoint(*unsaved)
        raise
    run.finish(trainer.model)


def follow(trainer: Trainer) -> None:
    """Train each epoch as any rank but the leader does, with no access to the run's folder."""
    if trainer.ranks.from_leader(None):  # finished
        return
    state, history = trainer.ranks.from_leader(None) or ({}, [])
    if state:
        trainer.restore(state)
    for epoch in range(len(history) + 1, trainer.recipe.epochs + 1):
        trainer.train_epoch(epoch)


def _announce(trainer: Trainer, record: RunRecord) -> None:
    examples, ranks = trainer.examples, trainer.ranks.count
    counts = {
        "photos": len(examples.photo_ids),
        "phrases": record.expressions,
        "made phrases per photo and step": record.recipe.made_phrases,
        "annotated boxes": record.boxes_trained_on,
        "predicted boxes": record.labels_trained_on,
        "example boxes": record.features.detector.example_boxes,
    }
    how = [str(examples.device), str(fastest_dtype(examples.device)).removeprefix("torch.")]
    how += [f"{ranks} ranks"] * (ranks > 1) + ["streaming"] * examples.waits_for_files
    data = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "phrases")
    logger.info(f"Training {record.parameters:,} parameters on {data} ({', '.join(how)}).")
    if origin := record.started_from:
        logger.info(f"Starting from {origin.run}, at {origin.rate_share:.1%} of the learning rate.")
