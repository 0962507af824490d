"""The training loop. An epoch depends on the seed, its number and the state before it, and on nothing else."""

import logging
import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from arca.cache import ArcaError
from arca.extract.devices import fast_precision, reuse_freed_memory
from arca.train.data import Batch, Examples, in_batches
from arca.train.losses import arca_losses
from arca.train.model import Arca
from arca.train.recipes import Recipe

BETAS = (0.9, 0.98)
WARMUP_START = 0.1  # of the peak learning rate


def learning_rate(recipe: Recipe, epochs_done: float) -> float:
    """A linear warm-up, then cosine decay. A short fit warms up for at most half of its length."""
    warmup = min(recipe.warmup_epochs, recipe.epochs / 2)
    if epochs_done < warmup:
        return recipe.learning_rate * (WARMUP_START + (1 - WARMUP_START) * epochs_done / warmup)
    return recipe.learning_rate * (1 + math.cos(math.pi * (epochs_done - warmup) / (recipe.epochs - warmup))) / 2


class Trainer:
    def __init__(self, model: Arca, examples: Examples) -> None:
        reuse_freed_memory()
        self.model, self.recipe, self.examples = model, model.recipe, examples
        self.optimizer = torch.optim.AdamW(
            model.parameters(), betas=BETAS, weight_decay=self.recipe.weight_decay, fused=True
        )

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """One pass over every phrase, counting epochs from 1. Returns the mean losses and the speed."""
        recipe, count, started = self.recipe, len(self.examples), time.perf_counter()
        random = np.random.default_rng([recipe.seed, epoch])
        torch.manual_seed(random.integers(2**63))
        self.model.train()
        sums: dict[str, Tensor] = {}
        done = 0
        hidden: dict[str, Any] = {"disable": True} if logging.getLogger("arca.train").level > logging.WARNING else {}
        with tqdm(None, f"epoch {epoch}/{recipe.epochs}", count, unit="phrase", leave=False, **hidden) as bar:
            for rows in in_batches(random.permutation(count), recipe.batch_size):
                batch, size = self.examples.batch(rows, random), len(rows)
                for name, value in self._step(batch, learning_rate(recipe, epoch - 1 + done / count)).items():
                    sums[name] = sums.get(name, 0) + size * value.detach()
                done += size
                bar.update(size)
        losses = {f"{name}_loss": total.item() / count for name, total in sums.items()}
        loss, seconds = sum(losses.values()), time.perf_counter() - started
        if not math.isfinite(loss):
            raise ArcaError(f"The loss became {loss} in epoch {epoch}. Try a lower learning_rate, in a new --out.")
        return {"epoch": epoch, "loss": loss, **losses, "seconds": seconds, "expressions_per_second": count / seconds}

    def _step(self, batch: Batch, rate: float) -> dict[str, Tensor]:
        with fast_precision(self.examples.device):
            terms = arca_losses(self.model, self.model(batch), batch)
        self.optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.max_gradient_norm)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        return terms

    def state(self) -> dict[str, Tensor]:
        """All that resuming needs, as flat tensors."""
        state = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer.{index}.{name}": tensor for name, tensor in moments.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        weights, optimizer = {}, self.optimizer.state_dict()
        for key, tensor in state.items():
            owner, name = key.split(".", 1)
            if owner == "model":
                weights[name] = tensor
            else:
                index, name = name.split(".")
                optimizer["state"].setdefault(int(index), {})[name] = tensor
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(optimizer)
