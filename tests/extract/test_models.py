"""One contract for every detector, and one for every expert."""

import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import DetrForObjectDetection

from arca.cache import ArcaError
from arca.extract import detectors, devices, experts, pretrained
from arca.extract.detectors.base import Candidates, top_k
from arca.extract.experts.base import pool
from arca.extract.presets import choose_preset
from project import noise_photo

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    monkeypatch.setattr(pretrained, "fastest_dtype", lambda device: torch.float32)


def settings(models, detector="detr", expert="dinov2"):
    names = {"detector": str(models[detector]), "experts": [str(models[expert])], "words": str(models["bert"])}
    return choose_preset("default", size=96, top_k=5, **names).settings()


@pytest.mark.parametrize("family", detectors.REGISTRY.families)
def test_a_detector_keeps_its_contract(models, family):
    chosen = settings(models, detector=family).detector
    detector, photos = detectors.REGISTRY.load(chosen, CPU), [noise_photo(0), noise_photo(1)]
    found = detector.detect(photos)
    assert found.features.shape[:2] == found.boxes_xyxy.shape[:2] == found.objectness.shape == found.classes.shape
    assert (found.boxes_xyxy[..., 2:] >= found.boxes_xyxy[..., :2]).all()
    assert 0 <= found.objectness.min() <= found.objectness.max() <= 1
    assert found.classes.max() < len(chosen.classes)
    assert_close(tuple(detector.detect(photos[1:])), tuple(column[1:] for column in found), atol=1e-3, rtol=1e-3)
    assert detector.detect([noise_photo(0, (900, 2))]).features.isfinite().all()


@pytest.mark.parametrize("family", experts.REGISTRY.families)
def test_an_experts_grid_covers_the_whole_photo(models, family):
    expert = experts.REGISTRY.load(settings(models, expert=family).experts[0], CPU)
    plain = Image.new("RGB", (500, 250), "gray")
    marked = plain.copy()
    marked.paste("red", (450, 0, 500, 50))  # where a centre crop would not look
    corners = torch.tensor([[[x, y, x + 0.1, y + 0.2] for y in (0, 0.8) for x in (0, 0.9)]] * 2)
    before, after = pool(expert.feature_grid([plain, marked]), corners)
    change = (after - before).norm(dim=1)
    assert change[1] > 3 * change[[0, 2, 3]].max()


def test_the_fast_detr_is_the_stock_one(models):
    detector, photos = detectors.REGISTRY.load(settings(models).detector, CPU), [noise_photo(0)]
    assert not [module for module in detector.body.modules() if "BatchNorm" in type(module).__name__]
    found, stock = (
        detector.detect(photos),
        DetrForObjectDetection.from_pretrained(models["detr"])(detector.pixels(photos)),
    )
    centres, sides = stock.pred_boxes.chunk(2, -1)
    assert_close(found.features, stock.last_hidden_state, atol=1e-3, rtol=1e-3)
    assert_close(found.boxes_xyxy, torch.cat([centres - sides / 2, centres + sides / 2], -1), atol=1e-3, rtol=0)
    assert_close(found.objectness, 1 - stock.logits.softmax(-1)[..., -1], atol=1e-3, rtol=0)


def test_pooling_takes_the_mean_of_the_cells_in_the_box():
    grid = torch.arange(8.0).view(1, 1, 2, 4)
    assert pool(grid, torch.tensor([[[0.5, 0, 1, 0.5], [0, 0, 0.25, 1]]])).flatten().tolist() == [2.5, 2]


def test_near_duplicates_come_last():
    boxes = torch.tensor([[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.51], [0.5, 0.5, 1, 1], [0, 0.5, 0.5, 1]]])
    candidates = Candidates(torch.zeros(1, 4, 1), boxes, torch.tensor([[0.8, 0.9, 1e-9, 0.3]]), torch.arange(4)[None])
    assert top_k(candidates, 4, 0.6).classes.tolist() == [[1, 3, 2, 0]]


def test_a_model_in_the_wrong_role_is_refused(models):
    with pytest.raises(ArcaError, match="is a 'dinov2' model, which cannot be the detector"):
        settings(models, detector="dinov2")


def test_changed_missing_or_cut_off_weights_are_refused(models, tmp_path):
    models = models | {"detr": shutil.copytree(models["detr"], tmp_path / "detr")}
    path, before = models["detr"] / "model.safetensors", settings(models).detector
    save_file({name: each for name, each in load_file(path).items() if "bbox" not in name}, tmp_path / "fewer")
    (tmp_path / "fewer").replace(path)
    with pytest.raises(ArcaError, match="no longer has the weights"):
        detectors.REGISTRY.load(before, CPU)
    with pytest.raises(ArcaError, match=r"(?s)lacks these weights.*bbox_predictor"):
        detectors.REGISTRY.load(settings(models).detector, CPU)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ArcaError, match="damaged"):
        detectors.REGISTRY.load(settings(models).detector, CPU)


@pytest.mark.parametrize(
    ("instructions", "allowed", "dtype"),
    [(True, "AVX512", torch.bfloat16), (False, "AVX512", torch.float32), (True, "AVX2", torch.float32)],
)
def test_bfloat16_is_used_only_where_it_is_native(monkeypatch, instructions, allowed, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": instructions})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: allowed)
    assert devices.fastest_dtype(CPU) == dtype
