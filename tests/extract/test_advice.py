import dataclasses

import pytest

import scenes
from arca.cache import Cache
from arca.extract import features


@pytest.mark.parametrize(("text", "warned"), [("left cats by a wall", False), ("the weld near a cat", True)])
def test_subjects_that_the_detector_does_not_know(tmp_path, monkeypatch, text, warned):
    warnings = []
    monkeypatch.setattr(features.logger, "warning", warnings.append)
    whole = [each._replace(rows=[dataclasses.replace(each.rows[0], text=text)]) for each in scenes.generate(4, 0)]
    features.advise(Cache(scenes.write_cache(tmp_path, whole)))
    assert any("--detector owlv2" in warning for warning in warnings) == warned
    assert "Try a larger --top-k" in warnings[-1]  # in these scenes every anchor is a thing
