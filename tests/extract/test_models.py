"""One contract for every detector, and one for every expert."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from torchvision.ops import nms, roi_align
from transformers import DetrForObjectDetection

from arca.cache import ArcaError
from arca.extract import detectors, experts
from arca.extract.detectors.candidates import Candidates, top_k
from arca.extract.experts.pooling import pool
from arca.extract.presets import choose_preset
from arca.extract.runtime import devices
from arca.extract.sources import Registry
from project import noise_photo

CPU = torch.device("cpu")


def model_input(network, photo):
    return network.normalise(torch.from_numpy(network.framing.inputs([photo])[0]))


def settings(models, detector="detr", expert="dinov2"):
    folder, *part = expert.partition(":")
    names = {
        "detector": str(models[detector]),
        "experts": ["".join([str(models[folder]), *part])],
        "words": str(models["bert"]),
    }
    if detector.startswith("yolov3"):
        names |= {"detector": "yolov3", "detector_weights": models[detector]}
    return choose_preset("fine", size=96, top_k=5, **names).settings()


@pytest.mark.parametrize("family", detectors.REGISTRY.families)
def test_a_detector_keeps_its_contract(models, family):
    chosen = settings(models, detector=family).detector
    detector, photos = detectors.REGISTRY.load(chosen, CPU), [noise_photo(0), noise_photo(1)]
    found = detector.detect(photos)
    assert found.features.shape[:2] == found.boxes_xyxy.shape[:2] == found.objectness.shape == found.classes.shape
    assert (found.boxes_xyxy[..., 2:] >= found.boxes_xyxy[..., :2]).all()
    assert 0 <= found.objectness.min() <= found.objectness.max() <= 1
    assert chosen.family == family
    assert found.classes.max() < len(chosen.classes)
    second = tuple(column if column is None else column[1:] for column in found)
    assert_close(tuple(detector.detect(photos[1:])), second, atol=1e-3, rtol=1e-3)
    assert detector.detect([noise_photo(0, (900, 2))]).features.isfinite().all()


@pytest.mark.parametrize("family", [*experts.REGISTRY.families, "timm-vit", "timm-channels-last"])
def test_an_experts_grid_covers_the_whole_photo(models, family):
    expert = experts.REGISTRY.load(settings(models, expert=family).experts[0].model_copy(update={"size": 336}), CPU)
    if family == "detr":  # a seeded encoder spreads any change evenly
        expert.model.encoder.layers = torch.nn.ModuleList()
    plain = Image.new("RGB", (500, 250), "gray")
    marked = plain.copy()
    marked.paste("red", (450, 0, 500, 50))  # where a centre crop would not look
    corners = np.array([[x, y, x + 0.1, y + 0.2] for y in (0, 0.8) for x in (0, 0.9)])
    before, after = (pool(grid.permute(1, 2, 0).numpy(), corners) for grid in expert.feature_grid([plain, marked]))
    change = np.linalg.norm(after - before, axis=1)
    assert change[1] > 3 * change[[0, 2, 3]].max()


@pytest.mark.parametrize("family", [*detectors.REGISTRY.families, *experts.REGISTRY.families])
def test_every_model_runs_in_bfloat16_with_boxes_in_float32(models, family):
    if family in experts.REGISTRY.families:
        chosen = settings(models, expert=family).experts[0].model_copy(update={"size": 56})
        expert = experts.REGISTRY.load(chosen, CPU)
        expert.lay_out(torch.bfloat16)
        assert {weights.dtype for weights in expert.parameters()} == {torch.bfloat16}
        assert expert.feature_grid([noise_photo(0)]).isfinite().all()
    else:
        chosen = settings(models, detector=family).detector.model_copy(update={"size": 96})
        detector = detectors.REGISTRY.load(chosen, CPU)
        detector.lay_out(torch.bfloat16)
        found = detector.detect([noise_photo(0)])
        assert found.boxes_xyxy.dtype == found.objectness.dtype == torch.float32


def test_the_last_channel_of_depth_anything_is_the_stock_depth(models):
    expert = experts.REGISTRY.load(settings(models, expert="depth_anything").experts[0], CPU)
    depth = expert.model(model_input(expert, noise_photo(0))).predicted_depth
    by_patch = torch.nn.functional.avg_pool2d(depth, 14)
    expected = (by_patch - by_patch.mean()) / by_patch.std(correction=0)
    assert_close(expert.feature_grid([noise_photo(0)])[:, -1], expected, atol=1e-2, rtol=0)


def test_owlv2s_boxes_come_back_from_the_padded_square(models):
    """With seeded heads, each of the 6 x 6 patches proposes about itself. The photo fills the upper half."""
    detector = detectors.REGISTRY.load(settings(models, detector="owlv2").detector, CPU)
    for weight in detector.model.box_head.parameters():
        weight.zero_()
    found = detector.detect([noise_photo(0, (400, 200))])
    centres = (found.boxes_xyxy[0, :, :2] + found.boxes_xyxy[0, :, 2:]) / 2
    assert_close(centres[6 + 2], torch.tensor([3 / 6, 2 / 3]), atol=1e-3, rtol=0)
    assert found.objectness[0, 6 + 2] > 0
    assert not found.objectness[0, 3 * 6 :].any()


@pytest.mark.parametrize(("name", "side"), [("timm-pit", 7), ("timm-two-branches", 14)])
def test_timm_gives_a_grid_whatever_the_model_returns(models, name, side):
    expert = experts.REGISTRY.load(settings(models, expert=name).experts[0], CPU)
    assert expert.feature_grid([noise_photo(0)]).shape[2:] == (side, side)


def test_timms_own_names_are_hub_ids(monkeypatch):
    monkeypatch.setattr(Registry, "describe", lambda self, name, cached: name)
    names = [experts.describe_expert(name, []) for name in ("resnet50", "resnet18.a2_in1k", "clip", "nonesuch")]
    assert names == ["timm/resnet50.a1_in1k", "timm/resnet18.a2_in1k", "clip", "nonesuch"]


def test_the_fast_detr_is_the_stock_one(models):
    detector, photos = detectors.REGISTRY.load(settings(models).detector, CPU), [noise_photo(0)]
    detector.freeze("none")
    assert not [module for module in detector.model.modules() if "BatchNorm" in type(module).__name__]
    found, stock = (
        detector.detect(photos),
        DetrForObjectDetection.from_pretrained(models["detr"])(model_input(detector, photos[0])),
    )
    centres, sides = stock.pred_boxes.chunk(2, -1)
    assert_close(found.features, stock.last_hidden_state, atol=1e-3, rtol=1e-3)
    assert_close(found.boxes_xyxy, torch.cat([centres - sides / 2, centres + sides / 2], -1), atol=1e-3, rtol=0)
    assert_close(found.objectness, 1 - stock.logits.softmax(-1)[..., -1], atol=1e-3, rtol=0)


def test_pooling_takes_the_mean_of_the_cells_in_the_box():
    grid = np.arange(8, dtype=np.float32).reshape(2, 4, 1)
    assert pool(grid, np.array([[0.5, 0, 1, 0.5], [0, 0, 0.25, 1]])).flatten().tolist() == [2.5, 2]


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 16), (12, 16), (128, 96)])
def test_pooling_is_torchvisions(rows, columns):
    torch.manual_seed(0)
    grid, boxes = torch.randn(3, rows, columns), torch.rand(200, 2, 2).sort(1).values.flatten(1)
    boxes[:2] = torch.tensor([[0, 0, 1, 1], [0.999, 0, 1, 0.001]])
    expected = roi_align(grid[None], [boxes * torch.tensor([columns, rows] * 2)], 1, aligned=True).flatten(1)
    np.testing.assert_allclose(pool(grid.permute(1, 2, 0).numpy(), boxes.numpy()), expected, atol=1e-4)


def test_near_duplicates_come_last():
    boxes = np.array([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.51], [0.5, 0.5, 1, 1], [0, 0.5, 0.5, 1]])
    candidates = Candidates(np.zeros((4, 1)), boxes, np.array([0.8, 0.9, 1e-9, 0.3]), np.arange(4))
    assert top_k(candidates, 4, 0.6).classes.tolist() == [1, 3, 2, 0]


@pytest.mark.parametrize(("area_weight", "expected"), [(0, [0, 1]), (0.15, [2, 0])])
def test_a_large_box_may_outrank_a_surer_speck_but_not_with_no_objectness(area_weight, expected):
    boxes_xyxy = np.array([[0, 0, 0.02, 0.02], [0.1, 0, 0.12, 0.02], [0.5, 0.5, 1, 1], [0, 0, 1, 1]])
    candidates = Candidates(np.zeros((4, 1)), boxes_xyxy, np.array([0.99, 0.98, 0.6, 0.05]), np.arange(4))
    assert top_k(candidates, 2, 0.6, area_weight).classes.tolist() == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("nms_iou", [0.3, 0.6, 1.0])
def test_suppression_is_torchvisions(nms_iou):
    torch.manual_seed(0)
    boxes, objectness = torch.rand(300, 2, 2).sort(1).values.flatten(1), torch.rand(300)
    boxes[objectness.topk(2).indices] = 0.5  # two that are empty
    candidates = Candidates(np.zeros((300, 1)), boxes.numpy(), objectness.numpy(), np.arange(300))
    assert top_k(candidates, 30, nms_iou).classes.tolist() == nms(boxes, objectness, nms_iou)[:30].tolist()


def test_a_detector_of_squares_has_its_own_size_and_refuses_one_that_it_cannot_take(models):
    own = detectors.describe_detector(str(models["rt_detr"]), None, None, 17, None)
    assert own.size == 640
    with pytest.raises(ArcaError, match=r"fails at --size 100\. Try 640"):
        detectors.REGISTRY.load(own.model_copy(update={"size": 100}), CPU)


def test_a_model_in_the_wrong_role_is_refused(models):
    with pytest.raises(ArcaError, match="is a 'dinov2' model, which cannot be the detector"):
        settings(models, detector="dinov2")


def test_changed_missing_or_cut_off_weights_are_refused(models, tmp_path):
    models = {name: shutil.copytree(models[name], tmp_path / name) for name in ("detr", "dinov2", "bert")}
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
