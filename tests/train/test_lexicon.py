"""The user's own words are learned from the phrases, and made phrases then use them."""

import logging

import numpy as np
import pytest
import torch

import scenes
from arca.cache import Cache
from arca.extract.annotations import Row
from arca.train import fit
from arca.train.fitting import Fit
from arca.train.loop import Trainer
from arca.train.made_phrases.claims import NOTHING
from arca.train.made_phrases.lexicon import GroundedPhrases, learn_words
from arca.train.recipes import RECIPES
from arca.train.runs import WEIGHTS

pytestmark = pytest.mark.usefixtures("in_float32")

DOG, SPOTTED = scenes.KINDS.index("dog"), [0, 1]
SETTINGS = {"width": 32, "made_phrases": 6, "epochs": 3}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return scenes.write_cache(tmp_path_factory.mktemp("lexicon") / "cache", dogs())


def dogs():
    """Each photo has one dog. Those of two colours are called dalmatians, and any may be called lovely."""
    whole = []
    for number, scene in enumerate(scenes.generate(train=160, val=0)):
        kinds = np.array([DOG, *(kind for kind in range(scenes.COUNT) if kind != DOG)])
        noun = "dalmatian" if scene.colours[0] in SPOTTED else "pooch"
        rows = [Row("", scene.name, f"dog {'lovely ' * (number % 3 == 0)}{noun}")]
        whole.append(scene._replace(kinds=kinds, rows=rows))
    return whole


def test_a_word_that_can_be_seen_is_said_only_where_it_is_true(cache, caplog):
    prepared = Fit(Cache(cache), RECIPES["default"].changed(SETTINGS | {"epochs": 20}), None, torch.device("cpu"))
    trainer = Trainer(prepared.model, prepared.examples, quiet=True)
    with caplog.at_level(logging.INFO, "arca"):
        for epoch in range(1, 8):
            trainer.train_epoch(epoch)
    speaker = prepared.examples.speaker
    assert sorted(speaker.lexicon.wordings) == ["dalmatian", "pooch"]
    assert "now use 2 of your words" in caplog.text

    made = speaker.speak(np.arange(160), np.random.default_rng(0))
    is_said = (prepared.examples.words[made.tokens] == "dalmatian").any(1) & (made.joints == NOTHING)
    target = np.arange(160).repeat(6)[is_said], made.fits[is_said].argmax(1)
    colours = np.stack([scene.colours for scene in scenes.generate(train=160, val=0)])
    assert is_said.sum() > 10
    assert (speaker.anchors.classes[target] == DOG).all()
    assert np.isin(colours[target], SPOTTED).all()


def test_a_fit_that_resumes_keeps_the_words_that_it_had_learned(cache, tmp_path, caplog):
    def interrupt(run, model, epoch):
        if epoch == 9:
            raise KeyboardInterrupt

    settings = SETTINGS | {"epochs": 10}
    with caplog.at_level(logging.INFO, "arca"), pytest.raises(KeyboardInterrupt):
        fit(cache, out=tmp_path / "broken", settings=settings, on_epoch=interrupt)
    assert "of your words" in caplog.text
    unbroken = fit(cache, out=tmp_path / "unbroken", settings=settings)
    (val,) = scenes.generate(train=0, val=1)
    grown = scenes.write_cache(
        tmp_path / "grown", [*dogs(), val._replace(rows=[Row("", val.name, "aardvark", split="val")])]
    )
    resumed = fit(grown, out=tmp_path / "broken", settings=settings)  # in which the words have other numbers
    assert (resumed / WEIGHTS).read_bytes() == (unbroken / WEIGHTS).read_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spread", [0, 1])
def test_words_that_cannot_be_seen_are_not_learned_from_phrases_that_repeat_them(spread):
    random, objects = np.random.default_rng(0), np.arange(300).repeat(5)
    tokens, features = random.integers(1, 50, (300, 4))[objects], spread * random.normal(size=(300, 200))[objects]
    phrases = GroundedPhrases(tokens, np.tile([0, 1], (1500, 1)), objects, np.zeros(1500, int), features)
    assert len(learn_words(phrases, np.arange(50).astype(str), np.ones(50, bool))) <= 1
