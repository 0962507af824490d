"""Running one trial of a sweep, which is a fit followed by its scores.

A trial's folder is named after all that decides its result, so only an identical trial reuses it.
"""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from arca.cache import ArcaError, Cache
from arca.cache.errors import StorageError, is_out_of_memory
from arca.cache.files import digest, file_digest, publish
from arca.cache.records import Record
from arca.evaluate.evaluator import val_evaluator
from arca.evaluate.sweeps.proxy import proxy_score
from arca.evaluate.sweeps.space import Setting
from arca.train.code_digest import code_digest
from arca.train.data.rows import val_rows
from arca.train.extensions import load_extension
from arca.train.fitting import Fit
from arca.train.model.interface import Head
from arca.train.recipes import AnyRecipe
from arca.train.runs import Run, RunRecord

METRICS = ACCURACY, PROXY, RETRIEVAL = "accuracy", "proxy", "retrieval"
RESULT = "trial.json"
RUNGS = 4  # a search may prune a trial after each such part of its epochs


class Trial(Record):
    """The result of one trial, as its trial.json holds it."""

    run: str | None = None  # its folder
    scores: dict[str, float] = {}  # noqa: RUF012 - pydantic copies it
    boxes_trained_on: int = 0
    training_seconds: float = 0
    seconds: float = 0  # with all that goes with training
    error: str | None = None
    out_of_memory: bool = False  # which may be the fault of the trials beside it


TrialResults = list[tuple[Setting, list[Trial]]]  # each setting that was tried, with a trial for each seed


class PrunedError(Exception):
    """Ends a trial early, because a search finds it unpromising."""


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials, and holds what all of a sweep's trials share.

    It is sent to each worker with the cache already verified, and the worker reads its own features from that.
    """

    cache: Cache
    folder: Path
    device: torch.device
    rank_by: str
    extension: Path | None = None
    labels: Path | None = None
    images: Path | None = None
    first: RunRecord | None = None  # the record of the base recipe's fit, in which nothing is varied
    code: str = ""  # `code_of(first)` when the sweep began. If that changes, later trials would not be comparable

    def run(self, recipe: AnyRecipe, keep_going: Callable[[int, float], bool] | None = None) -> Trial:
        """Fit and score a recipe. A failure is returned as the trial's `error`.

        If `keep_going(rung, score)` returns false, the trial ends early with a `PrunedError`.
        """
        try:
            with _quiet():
                return self._run(recipe, keep_going)
        except PrunedError, StorageError:
            raise
        except Exception as error:  # whatever a setting or an extension causes, the other trials go on
            if is_out_of_memory(error):
                return Trial(error="It ran out of memory.", out_of_memory=True)
            return Trial(error=str(error) if isinstance(error, ArcaError) else repr(error))
        finally:
            if self.device.type == "cuda":  # an idle worker would keep its memory from the others
                torch.cuda.empty_cache()

    def prepare(self, recipe: AnyRecipe) -> tuple[Fit, TrialScorer, str]:
        """Set up a recipe's fit and its scorer, and return them with the name of the trial's folder."""
        extension = load_extension(self.extension) if self.extension else None
        fit = Fit(self.cache, recipe, extension, self.device, self.labels, self.images)
        scorer = TrialScorer(self.cache, fit, self.rank_by)
        identity = json.dumps(fit.record.identity(), sort_keys=True)
        return fit, scorer, digest([identity, scorer.digest(), code_of(fit.record)])[:16]

    def _run(self, recipe: AnyRecipe, keep_going: Callable[[int, float], bool] | None) -> Trial:
        started = time.perf_counter()
        fit, scorer, name = self.prepare(recipe)
        if self.first and code_of(self.first) != self.code:
            raise ArcaError("The code was edited while the sweep ran. Run it again.")
        folder, epochs = self.folder / name, fit.record.recipe.epochs

        def on_epoch(run: Run, model: Head, epoch: int) -> None:
            rung = epoch * RUNGS // epochs
            is_due = (epoch - 1) * RUNGS // epochs < rung < RUNGS
            if keep_going and is_due and not keep_going(rung, scorer.score(model, self.rank_by)):
                raise PrunedError

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / f".{name}.lock"):  # a search may draw one setting twice at once
            if (folder / RESULT).is_file():
                return Trial.model_validate_json((folder / RESULT).read_bytes()).model_copy(update={"run": str(folder)})
            fit.run(folder, on_epoch, quiet=True)
            run = Run(folder)
            model = run.load_model(self.device, self.extension)
            trial = Trial(
                run=str(folder),
                scores={metric: scorer.score(model, metric) for metric in scorer.metrics},
                boxes_trained_on=fit.record.boxes_trained_on,
                training_seconds=sum(epoch["seconds"] for epoch in run.metrics()),
                seconds=time.perf_counter() - started,
            )
            publish(folder / RESULT, trial.model_dump_json(indent=1))
        return trial


class TrialScorer:
    """Scores a head on val, or on held-out train photos where there is no val. It is never shown a test split."""

    def __init__(self, cache: Cache, fit: Fit, rank_by: str) -> None:
        rows = val_rows(cache, fit.record.recipe) or fit.held_out
        rows = rows.take(rows.has_phrase & ~rows.lists_nothing)  # Such a phrase should not retrieve its photo.
        photos = len(cache.photos_of(rows)[0])
        if photos < (1 if rank_by == ACCURACY else 2):
            raise ArcaError(f"Trials would be ranked on the phrases of {photos} photos. Add phrases, or a val split.")
        self.val = val_evaluator(fit.record, cache, rows, fit.examples.device)
        has_anchors = fit.record.method.HAS_ANCHORS
        self.metrics = [ACCURACY] * bool(rows.has_true_box.any()) + [PROXY, RETRIEVAL] * has_anchors
        if rank_by not in self.metrics and has_anchors:
            raise ArcaError(f"Ranking by {rank_by} needs val rows with one box each. Rank by {PROXY}.")
        if rank_by not in self.metrics:
            raise ArcaError(f"PLAED is ranked by {ACCURACY} alone, which needs val rows with annotated boxes.")

    def score(self, head: Head, metric: str) -> float:
        val = self.val
        if metric == ACCURACY:
            return val.accuracy(head)
        retrieval = head.retrieval_score(val.examples)
        if metric == RETRIEVAL:
            return retrieval
        return proxy_score(head, retrieval, val.cache, val.rows.take(val.rows.is_readable), val.examples)

    def digest(self) -> str:
        """Compute a digest of the rows and the true boxes on which trials are scored."""
        boxes = np.nan_to_num(self.val.rows.boxes_xyxy) * self.val.rows.has_true_box[:, None]
        return digest([self.val.examples.digest(), boxes.tobytes()])


def code_of(record: RunRecord) -> str:
    """Compute a digest of all the code that fits and scores such a run."""
    extension = Path(record.extension.file) if record.extension else None
    imported = code_digest(record.recipe, record.features.experts, extension, start=__name__)
    return digest([imported, file_digest(extension) if extension else ""])  # a run records that file's very bytes


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence training's log. A trial's epochs are in its metrics.jsonl."""
    logger = logging.getLogger("arca.train")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
