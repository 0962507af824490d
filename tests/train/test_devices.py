"""What a GPU needs of a step, checked without one: meta tensors have no values, and do not mix with others."""

import os
import sys
from contextlib import nullcontext
from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from arca.cache import ArcaError, Cache
from arca.evaluate.sweeps import workers
from arca.extract.runtime import ranks
from arca.extract.runtime.devices import pick_device
from arca.extract.runtime.ranks import ALONE
from arca.train import fit as fit_command
from arca.train.data import columns
from arca.train.fitting import Fit
from arca.train.recipes import RECIPES

META = torch.device("meta")


@pytest.mark.parametrize("recipe", ["default", "paper", "plaed"])
def test_a_step_stays_on_its_device_and_waits_for_no_value(recipe, scene_cache, grid_cache, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it does not know this device
    fit = Fit(Cache(grid_cache if recipe == "plaed" else scene_cache), RECIPES[recipe], None, META)
    random, model = np.random.default_rng(0), fit.model.to(META)
    step = fit.examples.step(fit.examples.sample(np.arange(8), random), random, ALONE)
    sum(model.losses(*step, ALONE, 0.5).values()).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@pytest.mark.parametrize(
    ("capability", "works"), [((6, 1), False), ((7, 5), True), ((8, 9), True), ((10, 0), False), ((13, 0), True)]
)
def test_a_gpu_that_torch_has_no_kernels_for_is_named(monkeypatch, capability, works):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    with nullcontext() if works else pytest.raises(ArcaError, match=r"built for 7\.5, 8\.6, 9\.0, 12\.0.*--device cpu"):
        assert pick_device().type == "cuda"


def test_a_sweeps_workers_together_hold_at_most_half_of_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (8000, 8000))
    assert workers._numbered(os.getpid(), 4, columns._room, 0, torch.device("cuda")) == (0, 1000)
    assert columns._room(torch.device("cuda")) == 4000


def test_a_rank_that_failed_does_not_wait_to_leave_its_group(monkeypatch, tmp_path):
    monkeypatch.setattr(ranks, "FAILED", Event())
    monkeypatch.delattr(sys, "last_value", raising=False)
    ranks._leave(group := Mock())
    with pytest.raises(ArcaError):
        fit_command(tmp_path / "no cache", out=tmp_path / "run")
    ranks._leave(group)
    assert group.destroy_process_group.call_count == 1
