"""The warnings that a detector does not suit the data."""

import dataclasses
from unittest.mock import patch

import numpy as np
import pytest

import scenes
from arca.cache import Cache
from arca.extract import advice

BLIND = "--examples FILE"


def warnings_on(tmp_path, text, classes=("cell phone", "dog"), objectness=0.9, shift=0):
    """Advise on scenes whose every phrase is `text`, and whose every anchor is of the first class."""
    whole = [each._replace(rows=[dataclasses.replace(each.rows[0], text=text)]) for each in scenes.generate(4, 0)]
    detector = scenes.SETTINGS.detector.model_copy(update={"classes": classes})
    cache = Cache(
        scenes.write_cache(tmp_path, whole, settings=scenes.SETTINGS.model_copy(update={"detector": detector}))
    )
    anchors = cache.anchors(cache.photos.ids)
    seen = {"classes": np.zeros_like(anchors.classes), "objectness": np.full_like(anchors.objectness, objectness)}
    anchors = dataclasses.replace(anchors, boxes_xyxy=anchors.boxes_xyxy + shift, **seen)
    with patch.object(cache, "stored_anchors", return_value=anchors), patch.object(advice.logger, "warning") as warning:
        advice.advise(cache)
    return "\n".join(call.args[0] for call in warning.call_args_list)


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ("left cell phones by a wall", False),
        ("the phone", False),
        ("white blood cell", True),  # a part of a name
        ("the weld near a cell phone", True),  # not in the subject
        ("left dog", True),  # a class that it knows, and never detects
    ],
)
def test_a_subject_should_name_a_whole_class_that_is_detected(tmp_path, text, warned):
    assert (BLIND in warnings_on(tmp_path, text)) == warned


def test_a_doubtful_detection_does_not_count(tmp_path):
    assert "only 0% of the phrases" in warnings_on(tmp_path, "the phone", objectness=0.3)


@pytest.mark.parametrize(("objectness", "warned"), [(0.3, True), (0.6, False)])
def test_without_phrases_most_photos_should_have_a_detection(tmp_path, objectness, warned):
    assert ("detects something in only 0%" in warnings_on(tmp_path, None, objectness=objectness)) == warned


@pytest.mark.parametrize(("shift", "warned"), [(0, False), (1000, True)])
def test_a_detector_without_classes_is_judged_by_its_recall(tmp_path, shift, warned):
    assert (BLIND in warnings_on(tmp_path, "the weld", classes=(), shift=shift)) == warned


@pytest.mark.parametrize(("objectness", "warned"), [(0.9, True), (0.6, False)])
def test_confident_last_anchors_ask_for_more(tmp_path, objectness, warned):
    assert ("Try a larger --top-k" in warnings_on(tmp_path, "the phone", objectness=objectness)) == warned
