"""Checkpoints as transformers itself saves them, and models that are not there."""

import json
import shutil
import socket

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from arca.cache import ArcaError
from arca.evaluate import Grounder, export
from arca.extract import detectors, experts, sources
from arca.extract.presets import choose_preset
from arca.extract.sources import Family
from arca.train import fit
from project import noise_photo

pytestmark = pytest.mark.usefixtures("in_pytorch")


def load(models, folder):
    settings = choose_preset("fine", detector=str(folder), experts=[], words=str(models["bert"])).settings().detector
    return detectors.REGISTRY.load(settings, torch.device("cpu"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", ["detr", "conditional_detr"])
def test_backbone_kwargs_need_no_hub(models, tmp_path, monkeypatch, family):
    backbone = {"model_type": "timm_backbone", "backbone": "test_resnet", "out_indices": [1, 2, 3, 4]}
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.AutoConfig.for_model(family, backbone_config=backbone, **sizes)
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(tmp_path)
    shutil.copy(models["detr"] / "preprocessor_config.json", tmp_path)
    expected = load(models, tmp_path).detect([noise_photo(0)]).boxes_xyxy
    old = {"backbone": "test_resnet", "backbone_kwargs": {"in_chans": 3, "out_indices": [1, 2, 3, 4]}}
    edit(tmp_path / "config.json", backbone_config=None, use_timm_backbone=True, **old)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("It asked the network."))
    assert torch.equal(load(models, tmp_path).detect([noise_photo(0)]).boxes_xyxy, expected)


def test_an_rt_detr_from_transformers_training_script_sees_photos_as_it_was_trained_to(models, tmp_path):
    folder, photo = shutil.copytree(models["rt_detr"], tmp_path / "tuned"), noise_photo(0, (128, 64))
    padding = {"size": {"max_height": 128, "max_width": 128}, "do_pad": True, "pad_size": {"height": 128, "width": 128}}
    (processor := transformers.RTDetrImageProcessor(**padding)).save_pretrained(folder)
    detector = load(models, folder)
    with torch.no_grad():
        on_square = detector.model(**processor(photo, return_tensors="pt")).pred_boxes
    found = detector.detect([photo]).boxes_xyxy
    np.testing.assert_allclose(
        (found[..., :2] + found[..., 2:]) / 2, on_square[..., :2] * torch.tensor([1, 2]), atol=1e-4
    )


def test_a_processors_own_file_serves_and_is_exported(project, tmp_path):
    folder = shutil.copytree(project.models["owlv2"], tmp_path / "owl")
    statistics = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.5]}
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": statistics}))
    assert load(project.models, folder).normalise.mean.flatten().tolist() == pytest.approx([25.5, 51, 76.5])
    model = export(fit(project.extract(detector=str(folder)), out=tmp_path / "run", epochs=1), out=tmp_path / "model")
    shutil.rmtree(folder)
    assert Grounder(model)(Image.new("RGB", (9, 9)), "dog").text == "dog"


class Flat:
    def __init__(self, folder, settings, device):
        pass

    def feature_grid(self, photos):
        return torch.ones(len(photos), 2, 2, 2)


def test_an_expert_of_ones_own_is_exported_where_it_is_registered(project, tmp_path, monkeypatch):
    (folder := tmp_path / "flat").mkdir()
    (folder / "config.json").write_text('{"model_type": "flat"}')
    with monkeypatch.context() as patch:
        patch.setitem(experts.REGISTRY.families, "flat", Family(f"{__name__}:Flat", ["config.json"]))
        run = fit(project.extract(experts=[str(folder)]), out=tmp_path / "run", epochs=1)
        assert list(export(run, out=tmp_path / "model").glob("models/flat-*/config.json"))
    with pytest.raises(ArcaError, match=r"not registered\. Call this command's Python function"):
        export(run, out=tmp_path / "again")


def test_offline_every_missing_model_is_named(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(sources, "_download", offline)
    with pytest.raises(ArcaError, match=r"(?s)3 models.*detr-resnet-50.*MiniLM.*dinov2-small"):
        choose_preset("default").settings()


def test_so_is_every_one_that_a_run_has_lost(project, tmp_path):
    folders = [shutil.copytree(project.models[name], tmp_path / f"my-{name}") for name in ("detr", "bert")]
    run = fit(project.extract(detector=str(folders[0]), words=str(folders[1])), out=tmp_path / "run", epochs=1)
    for folder in folders:
        shutil.rmtree(folder)
    for command in (Grounder, lambda run: export(run, out=tmp_path / "model")):
        with pytest.raises(ArcaError, match=r"(?s)2 models.*my-detr.*my-bert"):
            command(run)
