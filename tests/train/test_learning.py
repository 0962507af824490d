"""From phrases alone, the model learns attributes; with its relation encoder, it learns relations too."""

import pytest

import scenes
from arca.evaluate import score_splits
from arca.train import fit

pytestmark = pytest.mark.usefixtures("in_float32")

# No anchor is told its place, and no phrase is made: only the relation encoder can learn what "left of" means.
SETTINGS = {"width": 64, "prototypes": 8, "experts": ["colours"], "learning_rate": 1e-2, "epochs": 25}
SETTINGS |= {
    "box_cue": False,
    "made_phrases": 0,
    "attribute_text": "subject",
    "relation_width": 64,
    "geometry_width": 32,
    "weight_decay": 0,
    "batch_size": 64,
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return scenes.write_cache(tmp_path_factory.mktemp("learning") / "cache", scenes.generate(train=1000, val=200))


def accuracies(cache, out, **settings):
    run = fit(cache, out=out, settings=SETTINGS | settings)
    return {name: part["accuracy"] for name, part in score_splits(run)["splits"]["val"]["by_dataset"].items()}


def test_it_learns_an_attribute_and_a_relation(cache, tmp_path):
    scores = accuracies(cache, tmp_path)
    assert scores["attribute"] >= 90
    assert scores["relation"] >= 85


def test_without_the_relation_encoder_it_can_only_guess_between_two_cups(cache, tmp_path):
    scores = accuracies(cache, tmp_path, relation_encoder=False)
    assert scores["attribute"] >= 90
    assert scores["relation"] <= 60
