"""Without a preset, an extraction goes on with its cache's settings, and a flag changes only what it names."""

import json

import numpy as np
import pytest

from arca.cache import ArcaError, Cache
from arca.extract import extract_features
from arca.extract.presets import Preset

pytestmark = pytest.mark.usefixtures("in_pytorch")


def go_on(project, **flags):
    project.add_photo(len(project.rows))
    project.options()
    return Cache(extract_features(project.annotations, images=project.photos, out=project.cache, **flags))


@pytest.mark.parametrize("kind", ["int8", "floats", "grids", "yolo"])
def test_a_cache_grows_without_flags(project, kind):
    models = {name: str(project.models[name]) for name in ("detr", "dinov2")}
    flags = {
        "int8": lambda: {"size": 384, "expert_size": 154, "area_weight": 0},
        "floats": lambda: {"preset": "fine", "expert_size": 56, "spans": "whole"},
        "grids": lambda: {"preset": "plaed", "experts": [f"{models['detr']}:backbone", models["dinov2"]]},
        "yolo": lambda: {"detector": "yolov3", "detector_weights": project.models["yolov3-refclip"]},
    }
    before = Cache(project.extract(**flags[kind]()))
    after = go_on(project)
    assert after.settings == before.settings
    assert len(after.anchors(after.photos.ids)) == 7
    assert Preset.of(after.manifest).settings() == before.settings


def test_a_cache_of_format_1_grows_as_it_was_begun(project):
    path = project.extract(area_weight=0) / "manifest.json"
    fields = json.loads(path.read_text()) | {"format_version": 1}
    del fields["settings"]["detector"]["area_weight"]
    path.write_text(json.dumps(fields))
    grown = go_on(project)
    assert (grown.manifest.format_version, grown.settings.detector.area_weight) == (5, 0)
    assert (np.diff(grown.anchors(grown.photos.ids).objectness[:, :2]) <= 0).all()
    with pytest.raises(ArcaError, match=r"area_weight is 0\.0, not 0\.15"):
        project.extract(preset="default")


def test_a_flag_changes_only_what_it_names(project):
    before = Cache(project.extract(size=128, expert_size=154)).settings
    after = go_on(project, experts=[str(project.models["other-dinov2"])]).settings
    assert (after.detector, after.text) == (before.detector, before.text)
    assert [(each.name, each.size, each.quantisation) for each in after.experts] == [("other-dinov2", 154, "int8")]
    assert go_on(project).settings == after
    with pytest.raises(ArcaError, match=r"(?s)leave out --preset.*\n  detector.top_k is 5, not 4$"):
        go_on(project, top_k=4)


def test_an_earlier_expert_that_is_named_again_keeps_its_own_size(project):
    first = Cache(project.extract(expert_size=154)).settings
    go_on(project, experts=[str(project.models["clip"])], expert_size=56)
    assert go_on(project, experts=[str(project.models["dinov2"])]).settings == first
    with pytest.raises(ArcaError, match="size is 154, not 56"):
        go_on(project, expert_size=56)


def test_a_named_preset_is_held_to(project):
    project.extract(expert_size=154)
    with pytest.raises(ArcaError, match="size is 154, not"):
        project.extract(preset="default")
