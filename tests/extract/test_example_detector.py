"""The detector from examples: its stages one by one, and the whole of it on tiny models."""

import json
import logging
import shutil
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from arca.cache import ArcaError, Cache
from arca.cache.boxes import iou, xywh_to_xyxy
from arca.evaluate import Grounder, export, inspect, score_splits
from arca.extract import extract_features
from arca.extract.examples import learning, linear
from arca.extract.examples.detector import discount_nested
from arca.extract.examples.heads import Heads
from arca.extract.examples.outlines import OutlineHead, outline_examples
from arca.extract.examples.patches import Patches, Proposals, fit_classes
from arca.train import fit
from own_objects import draw_examples, draw_photo, write_rows
from project import features_of
from scenes import SMALL


@pytest.fixture(scope="module")
def parts(tmp_path_factory, models):
    """A cache of eight photos. Examples are on five, the last of which is in val."""
    root = tmp_path_factory.mktemp("parts")
    examples = write_rows(root / "examples.jsonl", draw_examples(root / "photos"))
    things = [draw_photo(root / "photos", number) for number in range(8)]
    rows = [
        {"image": each[0].image, "text": "blue nut", "bbox": each[0].bbox, "split": "val" if number > 3 else "train"}
        for number, each in enumerate(things)
    ]
    (root / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    copies = {name: str(shutil.copytree(models[name], root / name)) for name in ("dinov2", "sam2", "bert")}
    options = {"images": root / "photos", "out": root / "cache", "device": "cpu"}
    first = {"detector": copies["dinov2"], "segmenter": copies["sam2"], "words": copies["bert"], "size": 224}
    first |= {"examples": examples, "experts": [copies["dinov2"]]}
    with patch.object(logging.getLogger("arca.extract.advice"), "warning") as warning:
        extract_features(root / "rows.jsonl", **options, **first)

    def extract(**changes):
        return extract_features(root / "rows.jsonl", **options | changes)

    advice = [call.args[0] for call in warning.call_args_list]
    return SimpleNamespace(root=root, things=things, extract=extract, first=first, advice=advice)


def test_the_confident_anchors_of_new_photos_are_their_things(parts):
    cache = Cache(parts.root / "cache")
    anchors, names = cache.anchors(cache.photos.ids), cache.settings.detector.classes
    for photo in (5, 6, 7):
        is_confident = anchors.objectness[photo] > 0.5
        true_xyxy = xywh_to_xyxy(np.array([each.bbox for each in parts.things[photo]]))
        overlaps = iou(true_xyxy[:, None], anchors.boxes_xyxy[photo, is_confident])
        assert overlaps.shape == (4, 4)
        assert overlaps.max(1).min() > 0.5
        found = anchors.classes[photo, is_confident][overlaps.argmax(1)]
        assert [names[each] for each in found] == [each.name for each in parts.things[photo]]


def test_a_cache_keeps_its_detector_and_refuses_another(parts, tmp_path):
    cache = shutil.copytree(parts.root / "cache", tmp_path / "cache")
    other = write_rows(tmp_path / "other.jsonl", [each for things in parts.things[:3] for each in things])
    with patch("arca.extract.examples.settings.learn", side_effect=AssertionError):
        for flags in ({}, parts.first, parts.first | {"preset": "default"}, {"examples": parts.first["examples"]}):
            parts.extract(out=cache, **flags)
        parts.extract(out=cache, spans="whole")
        with pytest.raises(ArcaError, match=r"detector\.examples is"):
            parts.extract(out=cache, examples=other)
        with pytest.raises(ArcaError, match=r"detector\.top_k is 17, not 20"):
            parts.extract(out=cache, top_k=20)
    assert Cache(cache).settings.detector == Cache(parts.root / "cache").settings.detector


def test_features_depend_on_the_examples_and_not_on_the_other_photos(parts, tmp_path):
    parts.extract(out=tmp_path / "cache", limit=2, **parts.first)
    parts.extract(out=tmp_path / "cache")
    expected = features_of(parts.root / "cache")
    for name, values in features_of(tmp_path / "cache").items():
        assert np.array_equal(values, expected[name]), name


def test_flags_that_do_not_go_together_are_refused(parts, models, tmp_path):
    for flags, message in [
        ({"detector": str(models["detr"])}, "should be a DINOv2"),
        ({"detector_weights": tmp_path}, "does not go with --examples"),
        ({"examples": None, "detector": str(models["detr"])}, "--segmenter goes with --examples"),
        ({"examples": tmp_path / "absent"}, "does not exist"),
    ]:
        with pytest.raises(ArcaError, match=message):
            parts.extract(out=tmp_path / "cache", **parts.first | flags)
    assert not (tmp_path / "cache").exists()


def test_a_run_counts_its_examples_and_an_export_needs_nothing_else(parts, arca, tmp_path):
    cache = shutil.copytree(parts.root / "cache", tmp_path / "cache")
    run = fit(cache, out=tmp_path / "run", settings=SMALL, epochs=1)
    scores = score_splits(run)
    assert (scores["example_boxes"], scores["splits"]["val"]["photos_trained_on"]) == (10, 1)
    assert any(each.endswith("on train photos.\n  part 4.png") for each in parts.advice)
    assert "learned from 10 example boxes" in arca("score-splits", run).stdout
    assert "heads" not in inspect(run)["features"]["detector"]
    assert "examples=10 boxes" in arca("inspect", cache).stdout

    photo = shutil.copy(parts.root / "photos/part 7.png", tmp_path)
    expected = Grounder(run)(photo, "red washer")
    exported = export(run, out=tmp_path / "export")
    shutil.rmtree(cache)
    hidden = parts.root.rename(tmp_path / "hidden")
    try:
        found = Grounder(exported, masks=True)(photo, "red washer")
    finally:
        hidden.rename(parts.root)
    assert (found.bbox, found.class_name) == (expected.bbox, expected.class_name)
    assert found.mask.shape == (168, 224)


@pytest.mark.parametrize("bbox", [(0, 0, 224, 168), (7, 7, 3, 3)])
def test_a_single_example_serves_however_large_or_small(parts, tmp_path, bbox):
    examples = write_rows(tmp_path / "one.jsonl", [parts.things[0][0]._replace(bbox=bbox)])
    cache = Cache(parts.extract(out=tmp_path / "cache", limit=2, **parts.first | {"examples": examples, "top_k": 4}))
    objectness = cache.anchors(cache.photos.ids).objectness
    assert objectness.shape == (2, 4)
    assert ((objectness >= 0) & (objectness <= 1)).all()


def test_damaged_heads_are_refused(parts):
    text = Cache(parts.root / "cache").settings.detector.heads
    assert Heads.from_text(text).to_text() == text
    with pytest.raises(ArcaError, match="damaged"):
        Heads.from_text(text[:-100])


@pytest.mark.parametrize(("things", "top_k"), [(3, 17), (16, 24), (40, 48), (64, 64)])
def test_k_leaves_room_for_the_most_crowded_photo(things, top_k):
    assert learning.suited_top_k([2, things]) == top_k


def test_classes_that_are_taken_for_each_other_are_named():
    with patch.object(learning.logger, "warning") as warning:
        learning.warn_of_confusions(
            "abc", np.repeat([0, 1, 2], 5), np.array([*[0, 0, 1, 1, 2], *[1, 1, 1, 0, 0], *[2] * 5])
        )
    assert warning.call_args.args[0].splitlines()[1:] == ["  'a' and 'b': 4 of their 10 examples"]


def test_unmarked_things_are_not_learned_as_background():
    random = np.random.default_rng(0)
    thing, background = (
        linear.unit_length(centre + random.normal(0, 0.1, (300, 8))).astype("f") for centre in np.eye(8)[:2]
    )
    marked = Patches(thing[:20], np.arange(20) % 5, np.zeros((20, 4)))
    head = fit_classes(marked, np.concatenate([thing[20:], background]), np.zeros(5, int))
    assert linear.softmax(head(thing[20:]))[:, 0].mean() > 0.9
    assert linear.softmax(head(background))[:, 0].mean() < 0.1


def test_the_discriminant_discounts_what_varies_within_classes():
    features = np.array([[-9, 0], [11, 0], [-7, 1], [13, 1]], np.float32)
    logits = linear.discriminant(features, np.array([0, 0, 1, 1]), 2, 1e-3)(np.array([[13, 0], [-9, 1]]))
    assert logits.argmax(1).tolist() == [0, 1]


def test_a_part_of_a_likelier_thing_of_its_class_is_discounted():
    boxes_xyxy = np.array([[0, 0, 2, 2], [0, 0, 6, 6], [3, 3, 5, 5], [5, 5, 9, 9]], float)
    discounted = discount_nested(boxes_xyxy, np.array([0.5, 0.9, 0.5, 0.5]), np.array([0, 0, 1, 0]))
    assert discounted == pytest.approx([0.05, 0.9, 0.5, 0.5])


class Offering:
    """In place of SAM, this answers any prompt with the masks of some boxes on a grid of 20 x 20."""

    def __init__(self, *boxes_xyxy):
        self.logits = -torch.ones(len(boxes_xyxy), 20, 20)
        for logits, (x1, y1, x2, y2) in zip(self.logits, boxes_xyxy, strict=True):
            logits[y1:y2, x1:x2] = 1

    def encode(self, photo):
        return None

    def decode(self, encoding, prompts, alternatives=False):
        logits = self.logits.repeat(len(prompts), 1, 1, 1)
        return logits.squeeze(1), torch.ones(logits.shape[:2])


@pytest.mark.parametrize(
    ("vote_iou", "expected"), [(0.3, [1, 2, 13, 12]), (0.69, [1.6, 2, 6.4, 6]), (0.7, [2, 2, 6, 7])]
)
def test_the_poorer_the_votes_the_more_a_box_follows_the_patches(vote_iou, expected):
    class_map = np.zeros((10, 10, 2), np.float32)
    class_map[1:6, 1:6, 0] = 1
    proposals = Proposals(np.array([[2, 2, 6, 7]]) / 20, np.ones(1), np.zeros(1, int), np.full((1, 2), 0.2))
    sam = Offering([2, 2, 6, 6], [2, 2, 12, 12], [0, 0, 0, 0])
    head = OutlineHead(np.array([vote_iou]), looseness=np.array([[1.2, 1]]))
    assert 20 * head.correct(sam, None, proposals, class_map)[0] == pytest.approx(expected, abs=1e-4)


def test_an_example_that_sam_misses_is_outlined_by_an_ellipse():
    found, missed = outline_examples(Offering([0, 0, 5, 15]), None, np.array([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]))
    assert found.sum() == found[:10, :5].sum() == 50
    assert missed.sum() == missed[10:, 10:].sum() == 80
