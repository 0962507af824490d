"""`benchmarks/conformance.py` compares the network's values with other implementations'."""

import os
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from arca.cache import ArcaError, Cache
from arca.extract import detectors
from arca.extract.detectors.yolov3 import STRIDES, VALUES, WIDTHS, Yolo, decode

pytestmark = pytest.mark.usefixtures("in_pytorch")


def test_a_cell_decodes_to_its_place_and_its_prior():
    logits = torch.zeros(1, 2, VALUES, 2, 3)
    logits[0, 1, 2, 1, 2] = np.log(2)
    assert decode(logits, [(10, 20), (30, 40)], 32)[0, 5, 1, :5].tolist() == pytest.approx([80, 48, 60, 40, 0.5])


@pytest.mark.parametrize("size", [(640, 200), (150, 500)])
def test_a_box_comes_back_through_the_letterbox_with_its_cells_features(project, monkeypatch, size):
    def find_the_red_square(self, pixels):
        is_red = (pixels[:, :1] - pixels[:, 1:2] > 2).float()
        y, x = is_red[0, 0].nonzero().T.float()
        output = torch.zeros(1, 13 * 13, 1, VALUES)
        box = (x.min() + x.max() + 1) / 2, (y.min() + y.max() + 1) / 2, x.max() + 1 - x.min(), y.max() + 1 - y.min()
        output[0, int(y.mean()) // 32 * 13 + int(x.mean()) // 32, 0, :5] = torch.tensor([*box, 1])
        return [torch.nn.functional.avg_pool2d(is_red, stride) for stride in STRIDES], [output]

    monkeypatch.setattr(Yolo, "scales", find_the_red_square)
    photo = Image.new("RGB", size, "gray")
    photo.paste("red", (20, 60, 140, 190))
    photo.save(project.photos / "red.png")
    project.rows = [{"image": "red.png", "text": "square"}]
    cache = Cache(project.extract(detector="yolov3", detector_weights=project.models["yolov3-refclip"], size=416))
    anchors = cache.anchors(cache.photos.ids)
    assert anchors.boxes_xyxy[0, 0] == pytest.approx([20, 60, 140, 190], abs=2)
    assert anchors.features[0, 0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("family", ["yolov3-darknet", "yolov3-refclip"])
def test_either_file_is_known_by_its_content_and_gives_all_scales(project, family):
    (weights := project.root / "download").symlink_to(project.models[family])
    cache = Cache(project.extract(detector="yolov3", detector_weights=weights))
    assert cache.settings.detector.family == family
    assert cache.anchors(cache.photos.ids).features.shape == (6, 5, sum(WIDTHS))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_missing_cut_off_or_foreign_file_is_refused_with_where_to_get_one(models, tmp_path):
    for family in ("darknet", "refclip"):
        with models[f"yolov3-{family}"].open("rb") as file:
            (tmp_path / family).write_bytes(file.read(10**6))
    (tmp_path / "page").write_text("<html>Too many downloads</html>")
    (tmp_path / "trap").write_bytes(pickle.dumps(Trap(tmp_path / "sprung"), 2))
    torch.save({"conv1.weight": torch.zeros(3)}, tmp_path / "resnet")
    for path in [None, tmp_path / "nowhere", *tmp_path.iterdir()]:
        with pytest.raises(ArcaError, match=f"{path.name if path else 'needs'}.*github.com/kingthreestones/RefCLIP"):
            detectors.REGISTRY.load(detectors.describe_detector("yolov3", path, None, 17, None), torch.device("cpu"))
    assert not (tmp_path / "sprung").exists()
