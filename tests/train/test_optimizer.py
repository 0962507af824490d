from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from arca.train.optimizer import BETAS, AdamW, ParameterGroup

RATE, DECAY = 0.05, 0.3


def layers():
    torch.manual_seed(0)
    return nn.ModuleList([nn.Conv2d(3, 4, 2), nn.Conv2d(4, 4, 2), nn.Linear(2, 2)]).to(
        memory_format=torch.channels_last
    )


def optimizer_of(model, limit=1.0):
    first, others = list(model[0].parameters()), list(model[1:].parameters())
    groups = [ParameterGroup(first), ParameterGroup(others, share_of_rate=0.1, decays=False), ParameterGroup([])]
    return AdamW(groups, DECAY, limit)


def find_gradients(model, step):
    """The last layer never has any."""
    model.zero_grad()
    images = torch.randn(2, 3, 5, 5, generator=torch.Generator().manual_seed(step))
    model[1](model[0](images)).square().sum().backward()


def train(model, optimizer, steps):
    for step in steps:
        find_gradients(model, step)
        optimizer.step(RATE)


@pytest.mark.parametrize("limit", [0.01, 1e6])
def test_steps_are_those_of_torchs_own_class(limit):
    model, reference = layers(), layers()
    train(model, optimizer_of(model, limit), range(5))
    others = {"params": reference[1:].parameters(), "lr": 0.1 * RATE, "weight_decay": 0}
    theirs = torch.optim.AdamW([{"params": reference[0].parameters()}, others], RATE, BETAS, weight_decay=DECAY)
    for step in range(5):
        find_gradients(reference, step)
        nn.utils.clip_grad_norm_(reference.parameters(), limit)
        theirs.step()
    assert_close(model.state_dict(), reference.state_dict())


def test_a_restored_optimizer_goes_on_as_the_first_would():
    model = layers()
    optimizer = optimizer_of(model)
    train(model, optimizer, range(3))
    saved = {
        name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in optimizer.state_dict().items()
    }
    assert {name.split(".")[0] for name in saved} == set("0123")
    resumed = deepcopy(model)
    restored = optimizer_of(resumed)
    restored.load_state_dict(saved)
    train(model, optimizer, range(3, 6))
    train(resumed, restored, range(3, 6))
    assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)
