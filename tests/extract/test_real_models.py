"""One pass through the trained models of the presets `default` and `fine`, which are downloaded on first use."""

import json
import os
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from arca.cache import Cache
from arca.cache.boxes import hits, iou, xywh_to_xyxy
from arca.extract import detectors, experts, extract_features
from arca.extract.detectors.base import Candidates
from arca.extract.runtime.loading import load_model
from arca.extract.runtime.machine import Cores
from arca.extract.runtime.network import output_tensors
from arca.extract.runtime.openvino_model import OpenVinoModel
from arca.train.recipes import RECIPES
from arca.train.runs import Run, RunRecord

BOXES_XYXY = {"cat": [30, 150, 330, 350], "person": [420, 40, 630, 340]}


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    photo = Image.new("RGB", (660, 380), "gray")
    photo.paste(Image.fromarray(data.chelsea()).resize((300, 200)), (30, 150))
    photo.paste(Image.fromarray(data.astronaut()).crop((15, 10, 370, 512)).resize((210, 300)), (420, 40))
    photo.save(folder / "scene.png")
    photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "mirrored.png")
    rows = [{"image": "scene.png", "text": "cat kitten"}, {"image": "mirrored.png", "text": "bus"}]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for preset, runtime in [("default", "openvino"), ("fine", "pytorch")]:
        with patch.dict(os.environ, ARCA_CPU_RUNTIME=runtime):
            extract_features(folder / "rows.jsonl", images=folder, out=folder / preset, preset=preset)
    return {preset: Cache(folder / preset) for preset in ("default", "fine")}


@pytest.fixture
def cache(caches):
    return caches["default"]


def most_confident(cache, anchors, name):
    return (anchors.objectness * (anchors.classes == cache.settings.detector.classes.index(name))).argmax(1)


def cosine(first, second):
    first, second = first.astype(float), second.astype(float)
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("name", BOXES_XYXY)
def test_detr_finds_each_thing_where_it_was_put(cache, name):
    anchors = cache.anchors(cache.photos.ids)
    anchor = most_confident(cache, anchors, name)[0]
    assert anchors.features.shape == (2, 17, 256)
    assert anchors.objectness[0, anchor] > 0.8
    assert iou(anchors.boxes_xyxy[0, anchor], np.array(BOXES_XYXY[name])) > 0.7


@pytest.mark.parametrize(("preset", "margin"), [("fine", 2), ("default", 1.5)])  # on a grid of 24 x 14, and of 16 x 9
def test_dinov2_describes_what_is_in_the_box_wherever_that_is(caches, preset, margin):
    cache = caches[preset]
    anchors = cache.anchors(cache.photos.ids)
    features = cache.expert_features(cache.settings.expert("dinov2-small"), cache.photos.ids)
    cats, people = (features[[0, 1], most_confident(cache, anchors, name)] for name in ("cat", "person"))
    same_thing, same_place = (cosine(*cats), cosine(*people)), (cosine(cats[0], people[1]), cosine(cats[1], people[0]))
    assert min(same_thing) > margin * max(same_place)


def test_minilm_knows_what_words_mean(cache):
    vectors = dict(zip(cache.words.words.tolist(), cache.words.vectors, strict=True))
    assert cosine(vectors["cat"], vectors["kitten"]) > cosine(vectors["cat"], vectors["bus"]) + 0.2


def both_ways(registry, settings, photo):
    """The results of the int8 graph, and of the checkpoint as it is."""
    graph = load_model(registry, settings, "cpu", Cores(1, 1))
    assert isinstance(graph, OpenVinoModel)
    exact = output_tensors(registry.load(settings, torch.device("cpu")).run([photo]))
    return next(graph([photo])), [column[0].numpy() for column in exact]


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("background", ["white", "black"])
def test_int8_keeps_close_to_floats_even_on_a_plain_background(cache, background):
    photo = Image.new("RGB", (640, 480), background)
    photo.paste(Image.fromarray(data.chelsea()).resize((300, 200)), (170, 140))
    found, exact = map(Candidates._make, both_ways(detectors.REGISTRY, cache.settings.detector, photo))
    cat, exact_cat = found.objectness.argmax(), exact.objectness.argmax()
    assert iou(found.boxes_xyxy[cat], exact.boxes_xyxy[exact_cat]) > 0.9
    assert 0 < error(found.features[cat], exact.features[exact_cat]) < 0.2
    # The other queries find nothing, and the least rounding sends a few of them elsewhere.
    assert np.median([*map(error, found.features, exact.features, strict=True)]) < 0.2
    (grid,), (exact_grid,) = both_ways(experts.REGISTRY, cache.settings.experts[0], photo)
    assert 0 < error(grid, exact_grid) < 0.2


def test_the_pretrained_head_is_in_step_with_the_defaults(cache):
    """If this fails, fit it again with benchmarks/make_pretrained.py, and bring its card up to date."""
    run = Run("pretrained")
    assert run.record.features == cache.settings
    assert run.record.recipe == RECIPES["default"].for_rows(run.record.expressions)
    assert run.record.format_version == RunRecord.newest_version()
    assert sum(file.stat().st_size for file in run.path.iterdir()) < 3e6


def test_the_pretrained_head_finds_things_and_knows_what_is_not_there(cache, arca):
    phrases = "the cat on the left", "woman in orange", "the cat and the woman", "a giraffe"
    answers = json.loads(arca("predict", "pretrained", cache.path.parent / "scene.png", *phrases, "--json").stdout)
    names, boxes_xyxy = np.array(list(BOXES_XYXY)), np.array(list(BOXES_XYXY.values()))
    found = [
        sorted(
            name for match in each["matches"] for name in names[hits(xywh_to_xyxy(np.array(match["bbox"])), boxes_xyxy)]
        )
        for each in answers
    ]
    assert found == [["cat"], ["person"], ["cat", "person"], []]
    assert [len(each["matches"]) for each in answers] == [1, 1, 2, 0]
