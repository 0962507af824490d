"""What a GPU needs of a step, checked without one: meta tensors have no values, and do not mix with others."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from arca.cache import Cache
from arca.extract.ranks import ALONE
from arca.train.fitting import Fit
from arca.train.heads import losses
from arca.train.recipes import RECIPES

META = torch.device("meta")


@pytest.mark.parametrize("recipe", ["default", "paper", "plaed"])
def test_a_step_stays_on_its_device_and_waits_for_no_value(recipe, scene_cache, grid_cache, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it does not know this device
    fit = Fit(Cache(grid_cache if recipe == "plaed" else scene_cache), RECIPES[recipe], None, META)
    random, model = np.random.default_rng(0), fit.model.to(META)
    step = fit.examples.step(fit.examples.draw(np.arange(8), random), random, ALONE)
    sum(losses(model, *step, ALONE, 0.5).values()).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
