"""Converted models: that they compute what PyTorch does, and how they are kept."""

import os
import re
import shutil
import sys
import tempfile
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import processes
from arca.cache import ArcaError, Cache
from arca.cache.settings import ANCHORS
from arca.extract import detectors, experts
from arca.extract.experts.dinov2 import Dinov2
from arca.extract.jobs import encoder
from arca.extract.presets import choose_preset
from arca.extract.runtime import conversion, graphs, loading, openvino_model
from arca.extract.runtime.loading import load_model
from arca.extract.runtime.machine import Cores
from arca.extract.runtime.openvino_model import OpenVinoModel
from arca.extract.runtime.torch_model import TorchModel
from arca.extract.sources import Family
from project import features_of, noise_photo
from watching import watched

CPU, ONE_CORE = torch.device("cpu"), Cores(1, 1)
SHAPES = [(96, 64), (70, 90), (333, 333), (900, 2), (1, 500), (1, 1)]


def settings_of(models, detector="detr", expert="dinov2", **changes):
    names = {"detector": str(models[detector]), "experts": [str(models[expert])], "words": str(models["bert"])}
    return choose_preset("default", size=96, top_k=5, **names | changes).settings()


@pytest.fixture
def expert(models):
    """The project's own, so that its graph is converted once for all tests."""
    return settings_of(models).experts[0]


@pytest.fixture
def own_copy(expert, tmp_path, monkeypatch):
    """The expert's folder among graphs that no other test reads. A conversion then copies it back, and is counted."""
    original = graphs.graph_of(experts.REGISTRY, expert).folder
    conversions = []

    def copy_instead(order, name):
        conversions.append(order[-1])
        for file in (graphs.ONNX_FILE, graphs.RECORD_FILE):
            shutil.copyfile(original / file, order[-1] / file)

    monkeypatch.setenv("ARCA_GRAPHS", str(tmp_path / "graphs"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(graphs, "_run_converter", copy_instead)
    return tmp_path / "graphs" / original.name, conversions


def grid_of(expert):
    model = load_model(experts.REGISTRY, expert, "cpu", ONE_CORE)
    assert isinstance(model, OpenVinoModel)
    return next(model([noise_photo(0)]))[0]


@pytest.mark.parametrize("family", ["detr", "owlv2", "dinov2", "timm"])  # each framing, in each role that has it
def test_one_graph_gives_pytorchs_results_for_photos_of_any_shape(models, family, tmp_path, monkeypatch):
    monkeypatch.setattr(openvino_model, "has_bfloat16", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    if family in ("detr", "owlv2"):
        registry, settings = detectors.REGISTRY, settings_of(models, detector=family, quantisation="none").detector
    else:
        registry, settings = experts.REGISTRY, settings_of(models, expert=family, quantisation="none").experts[0]
    conversion.convert(registry.load(settings, CPU), settings, tmp_path)
    graph = OpenVinoModel(graphs.Graph.read(tmp_path), settings, ONE_CORE)
    photos = [noise_photo(seed, shape) for seed, shape in enumerate(SHAPES)]
    expected = TorchModel(registry.load(settings, CPU), settings, CPU)(photos)
    for found, wanted in zip(graph(photos), expected, strict=True):
        for column, wanted_column in zip(found, wanted, strict=True):
            np.testing.assert_allclose(column, wanted_column, atol=2e-3, rtol=2e-3)
    assert str(Path(conversion.__file__).parents[1]).encode() not in (tmp_path / graphs.ONNX_FILE).read_bytes()


def test_a_warm_run_opens_no_socket_and_loads_no_pytorch(project, monkeypatch):
    project.extract(out=project.root / "first")
    monkeypatch.delenv("CI", raising=False)  # which would silence OpenVINO's telemetry by itself
    result, seen = watched(project.command_line())
    assert "Computed 6 photos" in result.stderr
    assert "Converting" not in result.stderr
    assert "openvino" in seen["modules"]
    assert not seen["events"]
    assert not {"openvino_telemetry", "onnxruntime", "timm", "torch", "transformers"} & {*seen["modules"]}


def test_two_processes_convert_a_model_once_between_them(project, monkeypatch):
    expected = features_of(project.extract())
    shared = Path(os.environ["ARCA_GRAPHS"])
    detector = graphs.graph_of(detectors.REGISTRY, Cache(project.cache).settings.detector).folder
    shutil.copytree(detector, (own := project.root / "graphs") / detector.relative_to(shared))
    monkeypatch.setenv("ARCA_GRAPHS", str(own))
    both = [processes.start(processes.ARCA, *project.command_line(), "--out", project.root / name) for name in "ab"]
    messages = "".join(processes.finish(process).stderr for process in both)
    assert messages.count("Converting tiny-dinov2") == 1
    assert "PyTorch" not in messages
    for name in "ab":
        np.testing.assert_equal(features_of(project.root / name), expected)


@pytest.mark.parametrize(("file", "converts_again"), [("graph.onnx", True), ("graph.json", True), ("*.blob", False)])
def test_a_damaged_file_is_made_again(expert, own_copy, file, converts_again):
    (folder, conversions), expected = own_copy, grid_of(expert)
    (path,) = folder.glob(file)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 4] + bytes(len(whole) // 4) + whole[len(whole) // 4 * 2 :])
    np.testing.assert_array_equal(grid_of(expert), expected)
    np.testing.assert_array_equal(grid_of(expert), expected)
    assert len(conversions) == 1 + converts_again


def test_without_a_writable_home_graphs_are_kept_in_a_private_temporary_folder(expert, own_copy, tmp_path):
    folder, conversions = own_copy
    folder.parent.write_text("a file, since root may write to any folder")
    np.testing.assert_array_equal(grid_of(expert), grid_of(expert))
    (kept,) = conversions
    assert kept.parents[1] == tmp_path
    assert kept.parent.stat().st_mode & 0o777 == 0o700

    kept.parent.chmod(0o777)
    assert isinstance(load_model(experts.REGISTRY, expert, "cpu", ONE_CORE), TorchModel)


def test_a_model_that_does_not_convert_runs_in_pytorch_and_is_not_tried_again(expert, own_copy, monkeypatch):
    def convert_here(order, name):
        attempts.append(network := experts.REGISTRY.load(expert, CPU))
        forward = network.forward
        network.forward = lambda pixels: forward(pixels) + torch.onnx.is_in_onnx_export()
        conversion.convert(network, expert, order[-1])

    attempts = []
    monkeypatch.setattr(graphs, "_run_converter", convert_here)
    monkeypatch.setattr(loading.logger, "warning", (warnings := []).append)
    for _ in range(2):
        assert isinstance(load_model(experts.REGISTRY, expert, "cpu", ONE_CORE), TorchModel)
    assert len(attempts) == 1
    assert not loading.is_converted(experts.REGISTRY, expert, "cpu")
    assert [bool(re.match("tiny-dinov2 runs in PyTorch.*differs from PyTorch's", each)) for each in warnings] == [1, 1]


def test_a_conversion_that_was_killed_is_tried_again(expert, own_copy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "_run_converter", lambda order, name: "its conversion was killed")
        assert isinstance(load_model(experts.REGISTRY, expert, "cpu", ONE_CORE), TorchModel)
    assert np.isfinite(grid_of(expert)).all()


@pytest.mark.parametrize(
    ("cause", "is_final"),
    [(AssertionError(), True), (RuntimeError("can't allocate memory"), False), (OSError("disk full"), False)],
)
def test_only_the_models_own_fault_is_recorded(expert, tmp_path, monkeypatch, cause, is_final):
    def fail(*_):
        raise ValueError from cause

    monkeypatch.setattr(conversion, "export", fail)
    with nullcontext() if is_final else pytest.raises(ValueError, match=r"^$"):
        conversion.convert(experts.REGISTRY.load(expert, CPU), expert, tmp_path)
    assert bool(graphs.Graph.read(tmp_path)) == is_final


def test_a_graph_that_this_cpu_cannot_compile_runs_in_pytorch(expert, own_copy, monkeypatch):
    monkeypatch.setattr(openvino_model, "_read", Mock(side_effect=RuntimeError("no kernel")))
    assert isinstance(load_model(experts.REGISTRY, expert, "cpu", ONE_CORE), TorchModel)


def test_the_converter_starts_with_a_path_object_in_sys_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, Path("scripts")])
    monkeypatch.setattr(graphs.subprocess, "Popen", start := Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        graphs._run_converter((), "model")
    assert start.call_args.kwargs["env"]["PYTHONPATH"].endswith("scripts")


class TwoChannels(Dinov2):
    def feature_grid(self, photos):
        return super().feature_grid(photos)[:, :2]


def test_a_users_subclass_of_a_built_in_model_keeps_its_own_method(expert, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(TwoChannels=TwoChannels))
    monkeypatch.setitem(experts.REGISTRY.families, "dinov2", Family("mine:TwoChannels"))
    ((grid,),) = load_model(experts.REGISTRY, expert, "cpu", ONE_CORE)([noise_photo(0)])
    assert len(grid) == 2


def test_each_thing_that_changes_a_graph_changes_its_folder(expert, own_copy, models, monkeypatch):
    others = [expert.model_copy(update=change) for change in [{"size": 56}, {"quantisation": "none"}]]
    for each in [expert, *others, settings_of(models, expert="other-dinov2").experts[0]]:
        graphs.graph_of(experts.REGISTRY, each)
    graphs.graph_of(experts.REGISTRY, expert.model_copy(update={"name": "renamed", "source": "/moved"}))
    monkeypatch.setattr(graphs, "_converter", lambda: "a later release")
    graphs.graph_of(experts.REGISTRY, expert)
    assert len(own_copy[1]) == 5


def test_an_expert_is_converted_while_the_detector_loads(expert, own_copy, models, monkeypatch):
    def meeting(function):
        def wait_for_the_other(*arguments):
            both.wait()
            return function(*arguments)

        return wait_for_the_other

    both = threading.Barrier(2, timeout=30)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(graphs, "_run_converter", meeting(graphs._run_converter))
    monkeypatch.setattr(encoder, "_load_detector", meeting(Mock()))
    assert not loading.is_converted(experts.REGISTRY, expert, "cpu")
    loaded = encoder.PhotoEncoder(settings_of(models), [[ANCHORS, expert.key]], "cpu", ONE_CORE)
    assert isinstance(loaded.models[expert.key], OpenVinoModel)
    assert len(own_copy[1]) == 1
    assert [loading.is_converted(experts.REGISTRY, expert, device) for device in ("cpu", "cuda")] == [True, False]


def test_the_runtime_can_be_chosen(expert, monkeypatch):
    monkeypatch.setenv("ARCA_CPU_RUNTIME", "pytorch")
    assert isinstance(load_model(experts.REGISTRY, expert, "cpu", ONE_CORE), TorchModel)
    monkeypatch.setenv("ARCA_CPU_RUNTIME", "pytroch")
    with pytest.raises(ArcaError, match=r"ARCA_CPU_RUNTIME.*Did you mean 'pytorch'"):
        load_model(experts.REGISTRY, expert, "cpu", ONE_CORE)
