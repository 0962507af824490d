"""The integer kernels, against floats with the same rounded weights."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from arca.cache import ArcaError, Cache
from arca.extract import int8
from arca.extract.presets import choose_preset

CPU = torch.device("cpu")
LAYERS = {
    "linear": (lambda: nn.Linear(256, 512), (2, 9, 256)),
    "linear without bias": (lambda: nn.Linear(256, 512, bias=False), (9, 256)),
    "1 x 1": (lambda: nn.Conv2d(32, 16, 1, stride=2, bias=False), (2, 32, 9, 7)),
    "3 x 3": (lambda: nn.Conv2d(32, 16, 3, padding=2, dilation=2), (2, 32, 9, 7)),
    "grouped": (lambda: nn.Conv2d(32, 32, 3, padding=1, groups=4), (2, 32, 9, 7)),
}
needs_kernels = pytest.mark.skipif(not int8.has_kernels(CPU), reason="needs an x86 CPU")


def quantised(layer, monkeypatch):
    """With the kernels, and as any other device has it."""
    integers, floats = (nn.Sequential(deepcopy(layer)).requires_grad_(False) for _ in range(2))
    int8.quantise(integers, CPU)
    monkeypatch.setattr(int8, "has_kernels", lambda device: False)
    int8.quantise(floats, CPU)
    return integers, floats


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@needs_kernels
@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_the_kernels_differ_from_other_devices_by_rounding_alone(name, signed, monkeypatch):
    torch.manual_seed(0)
    layer, inputs = LAYERS[name][0](), torch.randn(LAYERS[name][1]).clamp(min=-10 * signed)
    integers, floats = quantised(layer, monkeypatch)
    assert type(integers[0]) is not type(floats[0])
    assert 0 < error(floats(inputs), layer(inputs)) < 0.012
    assert 0 < error(integers(inputs), floats(inputs)) < 0.012
    assert_close(integers(0 * inputs), floats(0 * inputs))


@needs_kernels
@pytest.mark.parametrize("name", LAYERS)
def test_the_largest_products_do_not_overflow(name, monkeypatch):
    layer, inputs = LAYERS[name][0](), torch.ones(LAYERS[name][1])
    nn.init.ones_(layer.weight)
    integers, floats = quantised(layer, monkeypatch)
    assert_close(integers(inputs), floats(inputs))


@needs_kernels
@pytest.mark.parametrize("name", LAYERS)
def test_a_large_neighbour_changes_nothing(name, monkeypatch):
    integers, inputs = quantised(LAYERS[name][0](), monkeypatch)[0], torch.randn(LAYERS[name][1])
    beside_a_large_one = torch.cat([inputs[:1], 1000 * inputs[1:]])
    assert torch.equal(integers(beside_a_large_one)[0], integers(inputs)[0])


@needs_kernels
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("name", LAYERS)
def test_a_value_that_is_not_finite_stays_in_sight(name, value, monkeypatch):
    integers, inputs = quantised(LAYERS[name][0](), monkeypatch)[0], torch.randn(LAYERS[name][1])
    inputs.view(-1)[0] = value
    assert not integers(inputs).isfinite().all()


def test_only_the_families_that_were_checked_are_quantised(models):
    experts = [str(models[name]) for name in ("dinov2", "clip")]
    for detector, expected in [("detr", (384, "int8")), ("conditional_detr", (512, "none"))]:
        chosen = choose_preset("default", detector=str(models[detector]), experts=experts, words=str(models["bert"]))
        settings = chosen.settings()
        assert (settings.detector.size, settings.detector.quantisation) == expected
        assert [expert.quantisation for expert in settings.experts] == ["int8", "none"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"quantisation": "none"}, 'detector.quantisation is "int8", not "none"'), ({"expert_size": 56}, "154, not 56")],
)
def test_a_cache_records_how_much_work_made_it(project, change, message):
    assert Cache(project.extract()).settings.detector.quantisation == "int8"
    with pytest.raises(ArcaError, match=message):
        project.extract(**change)
