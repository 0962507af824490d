"""Rounded weights, and the graphs that multiply them as integers."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from arca.cache import ArcaError, Cache
from arca.extract.presets import choose_preset
from arca.extract.runtime import openvino_model
from arca.extract.runtime.openvino_model import run_in_float32
from arca.extract.runtime.quantisation import mark_for_export, round_weights

LAYERS = {
    "linear": (lambda: nn.Linear(256, 512), (2, 9, 256)),
    "linear without bias": (lambda: nn.Linear(256, 512, bias=False), (9, 256)),
    "1 x 1": (lambda: nn.Conv2d(32, 16, 1, stride=2, bias=False), (1, 32, 9, 7)),
    "3 x 3": (lambda: nn.Conv2d(32, 16, 3, padding=2, dilation=2), (1, 32, 9, 7)),
    "grouped": (lambda: nn.Conv2d(32, 32, 3, padding=1, groups=4), (1, 32, 9, 7)),
}


def both_ways(layer, inputs, path):
    """The layer after a ReLU, with rounded weights: as a graph calibrated on `inputs`, and as PyTorch runs it."""
    floats = nn.Sequential(nn.ReLU(), deepcopy(layer)).eval().requires_grad_(False)
    round_weights(floats)
    marked = deepcopy(floats)
    mark_for_export(marked, [], lambda: marked(inputs))
    torch.onnx.export(marked.eval(), (inputs,), path, optimize=False, verbose=False)
    return lambda values: torch.from_numpy(run_in_float32(path, (values.numpy(),))[0]), floats


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_differs_from_other_devices_by_rounding_alone(name, tmp_path):
    torch.manual_seed(0)
    layer, inputs = LAYERS[name][0](), torch.randn(LAYERS[name][1])
    graph, floats = both_ways(layer, inputs, tmp_path / "layer.onnx")
    assert 1e-4 < error(floats(inputs), layer(inputs.relu())) < 0.012
    assert 1e-4 < error(graph(inputs), floats(inputs)) < 0.012
    torch.testing.assert_close(graph(0 * inputs), floats(0 * inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["linear", "3 x 3"])
def test_the_largest_products_do_not_overflow(name, tmp_path):
    layer, inputs = LAYERS[name][0](), torch.ones(LAYERS[name][1])
    nn.init.ones_(layer.weight)
    graph, floats = both_ways(layer, inputs, tmp_path / "layer.onnx")
    assert error(graph(inputs), floats(inputs)) < 1e-4


@pytest.mark.parametrize("name", ["linear", "linear without bias"])
def test_the_form_for_a_cpu_with_avx2_alone_gives_the_same(name, tmp_path, monkeypatch):
    layer, inputs = LAYERS[name][0](), torch.randn(LAYERS[name][1])
    graph, results = both_ways(layer, inputs, tmp_path / "layer.onnx")[0], {}
    for kernel, operation in [("brgemm_avx512_I8", "MatMul"), ("jit_gemm_I8", "Convolution")]:
        monkeypatch.setattr(openvino_model, "integer_kernel", lambda kernel=kernel: kernel)
        fitted = openvino_model.with_fast_integers(openvino_model.CORE.read_model(tmp_path / "layer.onnx"))
        assert {node.get_type_name() for node in fitted.get_ops()} & {"MatMul", "Convolution"} == {operation}
        results[operation] = graph(inputs)
    assert error(*results.values()) < 1e-4


def test_a_large_token_costs_the_others_nothing(tmp_path):
    inputs = torch.randn(9, 256)
    graph = both_ways(nn.Linear(256, 512), inputs, tmp_path / "layer.onnx")[0]
    assert torch.equal(graph(torch.cat([inputs[:1], 1000 * inputs[1:]]))[0], graph(inputs)[0])


def test_which_weights_are_rounded_and_how_is_part_of_the_cache_format():
    """An int8 cache records no more than "int8", so new photos must meet the weights that its old ones did."""
    spared = nn.Sequential(nn.Linear(250, 400))
    rounded = [nn.Linear(250, 400), nn.Conv2d(4, 2, 1)]
    kept = [nn.Linear(250, 399), nn.Conv2d(3, 64, 7), spared[0]]
    before = [layer.weight.detach().numpy().copy() for layer in rounded + kept]
    round_weights(nn.ModuleList([*rounded, *kept[:2], spared]).requires_grad_(False), [spared])
    for layer, weights in zip(rounded + kept, before, strict=True):
        rows = weights.reshape(len(weights), -1)
        steps = np.abs(rows).max(1, keepdims=True) / 63
        expected = np.round(rows / steps) * steps if layer in rounded else rows
        np.testing.assert_array_equal(layer.weight.flatten(1), expected)


def test_only_the_families_that_were_checked_are_quantised(models):
    experts = [str(models[name]) for name in ("dinov2", "clip")]
    for detector, expected in [("detr", (512, "int8")), ("conditional_detr", (512, "none"))]:
        chosen = choose_preset("default", detector=str(models[detector]), experts=experts, words=str(models["bert"]))
        settings = chosen.settings()
        assert (settings.detector.size, settings.detector.quantisation) == expected
        assert [expert.quantisation for expert in settings.experts] == ["int8", "none"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quantisation": "none"}, 'detector.quantisation is "int8", not "none"'),
        ({"expert_size": 56}, "224, not 56"),
    ],
)
def test_a_cache_records_how_much_work_made_it(project, change, message):
    assert Cache(project.extract()).settings.detector.quantisation == "int8"
    with pytest.raises(ArcaError, match=message):
        project.extract(**change)
