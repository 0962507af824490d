"""The training loop. An epoch depends on the seed, its number and the state before it, and on nothing else."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from arca.cache import ArcaError
from arca.extract.runtime.devices import fast_precision
from arca.extract.runtime.machine import reuse_freed_memory
from arca.extract.runtime.ranks import ALONE, Ranks
from arca.train.data.examples import Examples, in_batches
from arca.train.gradients import average
from arca.train.made_phrases.lexicon import Lexicon
from arca.train.model.interface import Head
from arca.train.optimizer import AdamW
from arca.train.recipes import Recipe
from arca.train.runs import host_copy

CHECK_STEPS = 200  # between looks at the loss, each of which waits for the device
WARMUP_START = 0.1  # of the peak learning rate


def learning_rate(recipe: Recipe, epochs_done: float) -> float:
    """Warm up linearly, then decay along a cosine. A short fit warms up for at most half of its length."""
    warmup = min(recipe.warmup_epochs, recipe.epochs / 2)
    if epochs_done < warmup:
        return recipe.learning_rate * (WARMUP_START + (1 - WARMUP_START) * epochs_done / warmup)
    return recipe.learning_rate * (1 + math.cos(math.pi * (epochs_done - warmup) / (recipe.epochs - warmup))) / 2


class Trainer:
    """A head with its optimiser and its examples, which trains an epoch at a time."""

    def __init__(
        self, model: Head, examples: Examples, ranks: Ranks = ALONE, quiet: bool = False, rate_share: float = 1
    ) -> None:
        """`rate_share` scales the recipe's learning rate."""
        reuse_freed_memory()
        self.model, self.recipe, self.examples, self.ranks = model, model.recipe, examples, ranks
        self.bar_options = {"disable": True} if quiet else ranks.bar_options
        weight_decay = self.recipe.weight_decay_for(len(examples))
        self.optimizer = AdamW(model.parameter_groups(), weight_decay, self.recipe.max_gradient_norm)
        self.rate_share = rate_share

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Pass over every row once, counting epochs from 1. Returns the mean losses and the speed."""
        recipe, count, started = self.recipe, len(self.examples), time.perf_counter()
        random = np.random.default_rng([recipe.seed, epoch])
        torch.manual_seed(random.integers(2**63) + self.ranks.rank)
        if (speaker := self.examples.speaker) and self.model.learns_lexicon_before(epoch):
            learned = self.model.eval().learn_lexicon(self.examples) if self.ranks.leads else None
            speaker.learn(self.ranks.from_leader(learned) or speaker.lexicon)
        self.model.train()
        sums: dict[str, Tensor] = {}
        done = 0
        with tqdm(None, f"epoch {epoch}/{recipe.epochs}", count, unit="phrase", leave=False, **self.bar_options) as bar:
            for number, (size, step) in enumerate(self._steps(random), 1):
                for name, value in self.learn(*step, epochs_done=epoch - 1 + done / count).items() if step else ():
                    sums[name] = sums.get(name, 0) + size * value.detach()
                done += size
                bar.update(size)
                if number % CHECK_STEPS == 0:
                    self._require_finite(sums, epoch)
        self._require_finite(sums, epoch)
        means = {f"{name}_loss": total.item() / count for name, total in sums.items()}
        loss, seconds = sum(means.values()), time.perf_counter() - started
        return {"epoch": epoch, "loss": loss, **means, "seconds": seconds, "expressions_per_second": count / seconds}

    def _steps(self, random: np.random.Generator) -> Iterator[tuple[int, Any]]:
        """Yield each batch's size, and its `Examples.step` if it has a phrase. Every rank draws the same batches."""

        def prepare(rows: np.ndarray) -> tuple[int, Any]:
            sample = self.examples.sample(rows, random)
            return len(rows), self.examples.step(sample, random, self.ranks) if sample.rows.size else None

        steps = map(prepare, in_batches(random.permutation(len(self.examples)), self.recipe.batch_size))
        return _one_ahead(steps) if self.examples.waits_for_files or self.examples.device.type == "cuda" else steps

    def learn(self, share: Any, whole: Any, *, epochs_done: float) -> dict[str, Tensor]:
        """Take one optimiser step, and return the terms of its loss."""
        with fast_precision(self.examples.device):
            terms = self.model.losses(share, whole, self.ranks, epochs_done / self.recipe.epochs)
        self.optimizer.forget_gradients()
        torch.stack(list(terms.values())).sum().backward()
        average(self.ranks, self.optimizer.gradients())
        self.optimizer.step(self.rate_share * learning_rate(self.recipe, epochs_done))
        return terms

    def _require_finite(self, sums: dict[str, Tensor], epoch: int) -> None:
        """Stop if a loss or a weight is not finite. The last step's gradients show only in the weights."""
        values = [*sums.values(), *(each.detach().sum() for each in self.model.parameters())]
        if not torch.stack(values).isfinite().all():
            kept = f"The checkpoint of epoch {epoch - 1} is kept. " if epoch > 1 else ""
            raise ArcaError(
                f"The loss became non-finite in epoch {epoch}. {kept}Try a lower learning_rate, in a new --out."
            )

    def state(self) -> dict[str, Tensor]:
        """Copy all that resuming needs, as flat tensors on the host."""
        state = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        state |= {f"optimizer.{name}": tensor for name, tensor in self.optimizer.state_dict().items()}
        if speaker := self.examples.speaker:
            state |= {f"lexicon.{name}": torch.from_numpy(array) for name, array in speaker.lexicon.to_arrays().items()}
        return host_copy(state)

    def restore(self, state: dict[str, Tensor]) -> None:
        parts = defaultdict[str, dict[str, Tensor]](dict)
        for key, tensor in state.items():
            owner, name = key.split(".", 1)
            parts[owner][name] = tensor
        self.model.load_state_dict(parts["model"])
        self.optimizer.load_state_dict(parts["optimizer"])
        if speaker := self.examples.speaker:
            speaker.learn(Lexicon.from_arrays(**{name: tensor.numpy() for name, tensor in parts["lexicon"].items()}))


def _one_ahead(steps: Iterator[Any]) -> Iterator[Any]:
    """Prepare the next step on another thread while this one trains."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, steps, None)
        while step := coming.result():
            coming = pool.submit(next, steps, None)
            yield step
