"""Under torchrun: each rank saves the gradients of a step that it shares, and of the same step taken alone."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from arca.cache import Cache
from arca.extract.runtime.ranks import ALONE, Ranks
from arca.train.fitting import Fit
from arca.train.loop import Trainer
from arca.train.recipes import RECIPES


def gradients(case, rows, ranks):
    recipe = RECIPES[case["recipe"]]
    nothing_random = {key: 0 for key in ("dropout", "word_noise") if key in recipe.settings()}
    recipe = recipe.changed(case["settings"] | nothing_random | {"max_gradient_norm": 1e9})
    fit = Fit(Cache(case["cache"]), recipe, None, torch.device("cpu"), images=case.get("images"))
    trainer, random = Trainer(fit.model.train(), fit.examples, ranks), np.random.default_rng(0)
    trainer.learn(*fit.examples.step(fit.examples.sample(np.array(rows), random), random, ranks), epochs_done=0.5)
    return {name: each.grad for name, each in fit.model.named_parameters() if each.grad is not None}


if __name__ == "__main__":
    ranks, cases = Ranks.joined(), json.loads(sys.argv[1])
    pairs = [[gradients(case, case["rows"], each) for each in (ranks, ALONE)] for case in cases]
    torch.save(pairs, Path(sys.argv[2], f"{ranks.rank}.pt"))
