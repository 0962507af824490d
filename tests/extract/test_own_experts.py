"""A user's expert gives either a grid, which is pooled, or a feature for each box that it is given."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from arca.cache import ArcaError, Cache
from arca.cache.settings import ANCHORS
from arca.evaluate import Grounder
from arca.extract import experts
from arca.extract.experts.base import Expert
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.runtime.machine import Cores
from arca.extract.sources import Family
from arca.train import fit
from project import features_of

pytestmark = pytest.mark.usefixtures("in_pytorch")


class Own(Expert):
    def __init__(self, folder, settings, device):
        pass


class Places(Own):
    """Each cell holds its own place in the photo, so the mean within a box is the box's centre."""

    def feature_grid(self, photos):
        centres = (torch.arange(200) + 0.5) / 200
        return torch.stack(torch.meshgrid(centres, centres, indexing="xy")).expand(len(photos), -1, -1, -1)


class NegatedPlaces(Places):
    def box_features(self, photos, boxes_xyxy):
        return -super().box_features(photos, boxes_xyxy)


class Crops(Own):
    def box_features(self, photos, boxes_xyxy):
        pairs = zip(photos, boxes_xyxy, strict=True)
        return torch.tensor([[describe(photo, box) for box in boxes * (photo.size * 2)] for photo, boxes in pairs])


class WholePhotos(Own):
    def box_features(self, photos, boxes_xyxy):
        return torch.ones(len(photos), 3)


def describe(photo, box_xyxy):
    return [*box_xyxy, *photo.resize((1, 1), box=tuple(box_xyxy)).getpixel((0, 0))]


@pytest.fixture
def registered(tmp_path, monkeypatch):
    def folders(*classes):
        for name in (each.__name__ for each in classes):
            monkeypatch.setitem(experts.REGISTRY.families, name, Family(f"{__name__}:{name}", ["config.json"]))
            (tmp_path / name).mkdir()
            (tmp_path / name / "config.json").write_text(json.dumps({"model_type": name}))
        return [str(tmp_path / each.__name__) for each in classes]

    return folders


def test_a_grid_is_pooled_within_the_boxes_as_the_default_method_does(project, registered):
    stored = features_of(project.extract(experts=registered(Places, NegatedPlaces)))
    boxes_xyxy, sizes = stored["boxes_xyxy"], Cache(project.cache).photos.sizes[:, None]
    np.testing.assert_allclose(stored["Places"], (boxes_xyxy[..., :2] + boxes_xyxy[..., 2:]) / 2 / sizes, atol=0.003)
    np.testing.assert_array_equal(stored["NegatedPlaces"], -stored["Places"])


@pytest.mark.parametrize("comes_later", [False, True])
def test_an_expert_is_given_each_photo_with_its_boxes(project, registered, comes_later):
    if comes_later:
        project.extract()
    stored = features_of(project.extract(experts=registered(Crops)))
    for number, (features, boxes_xyxy) in enumerate(zip(stored["Crops"], stored["boxes_xyxy"], strict=True)):
        with Image.open(project.photos / f"{number}.png") as photo:
            np.testing.assert_allclose(features, [describe(photo, box) for box in boxes_xyxy], atol=0.04)
    run = fit(project.cache, out=project.root / "run", epochs=1)
    assert Grounder(run)(project.photos / "0.png", "dog").text == "dog"


def test_in_batches_each_photo_keeps_its_own_boxes(project, registered):
    cache = Cache(project.extract(experts=registered(Crops)))
    rows, (expert,) = np.array([0, 2, 1, 3, 5]), cache.settings.experts
    photos, encoder = cache.photos.take(rows), PhotoEncoder(cache.settings, [[expert.key]], "cpu", Cores(1, 1))
    images = [Image.open(project.photos / name).convert("RGB") for name in photos.names.tolist()]
    tables = encoder([expert.key], photos, images, cache.anchors(photos.ids).boxes_xyxy)
    assert ANCHORS not in tables
    np.testing.assert_array_equal(tables[expert.key].features, cache.expert_features(expert, photos.ids))


def test_where_grids_are_stored_too_an_expert_needs_one(project, registered):
    stored = features_of(project.extract_grids(experts=registered(Places, NegatedPlaces)))
    np.testing.assert_array_equal(stored["NegatedPlaces"], -stored["Places"])
    with pytest.raises(ArcaError, match="Crops has no feature_grid"):
        project.extract_grids(experts=registered(Crops))


def test_features_of_the_wrong_shape_are_refused(project, registered):
    with pytest.raises(ArcaError, match=r"should give \[photos, boxes, channels\], not \[1, 3\]"):
        project.extract(experts=registered(WholePhotos))
