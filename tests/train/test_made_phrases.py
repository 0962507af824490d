import dataclasses

import numpy as np
import pytest

import scenes
from arca.cache import ArcaError, Cache
from arca.cache.boxes import xyxy_to_xywh
from arca.evaluate import score_splits
from arca.extract.coco import CLASSES
from arca.extract.text import vocabulary
from arca.extract.text.tokens import split_words
from arca.train import fit
from arca.train.made_phrases import speaker_for, wordings
from arca.train.made_phrases.wordings import Wording
from arca.train.recipes import RECIPES
from arca.train.runs import Run

pytestmark = pytest.mark.usefixtures("in_float32")


def retold(whole, text):
    return [
        scene._replace(
            rows=[dataclasses.replace(row, text=text) if row.split == "train" else row for row in scene.rows]
        )
        for scene in whole
    ]


def test_photos_alone_give_a_working_grounder(tmp_path):
    cache = scenes.write_cache(tmp_path / "cache", retold(scenes.generate(train=200, val=50), None))
    run = fit(
        cache,
        out=tmp_path / "run",
        settings={"width": 64, "learning_rate": 5e-3, "made_phrases": 4, "batch_size": 64},
        epochs=25,
    )
    assert Run(run).record.expressions == 0
    assert score_splits(run)["splits"]["val"]["by_dataset"]["attribute"]["accuracy"] >= 90


@pytest.mark.parametrize(("has_phrases", "epochs"), [(True, 3), (False, 6)])
def test_a_fit_from_photos_alone_takes_twice_the_steps(tmp_path, has_phrases, epochs):
    drawn = scenes.generate(train=8, val=2)
    cache = scenes.write_cache(tmp_path / "cache", drawn if has_phrases else retold(drawn, None))
    run = fit(
        cache, out=tmp_path / "run", settings=scenes.SMALL | {"auto_steps": 3, "fewest_epochs": 1, "batch_size": 99}
    )
    assert Run(run).record.recipe.epochs == epochs


def test_a_bare_folder_goes_through_the_commands(arca, project):
    cache, run = project.extract(annotations=[]), project.root / "run"
    assert "0 phrases, 10 made phrases" in arca("fit", cache, "--out", run, "--epochs", 2).stderr
    assert score_splits(run, project.extract())["splits"]["val"]["expressions"] == 4


NO_CLASSES = scenes.SETTINGS.model_copy(
    update={"detector": scenes.SETTINGS.detector.model_copy(update={"classes": ()})}
)


def test_none_are_made_without_classes(arca, tmp_path):
    cache = scenes.write_cache(tmp_path / "cache", scenes.generate(train=4, val=0), settings=NO_CLASSES)
    assert "has no classes" in arca("fit", cache, "--out", tmp_path / "run", "--epochs", 1).stderr
    assert Run(tmp_path / "run").record.recipe.made_phrases == 0


@pytest.mark.parametrize("text", ["zebra", "parked motorcycle", "cup in der Mitte"])
def test_they_are_made_whatever_the_phrases_look_like(tmp_path, text):
    cache = scenes.write_cache(tmp_path / "cache", retold(scenes.generate(train=4, val=0), text))
    assert Run(fit(cache, out=tmp_path / "run", epochs=1)).record.recipe.made_phrases == 10


def said_on(path):
    cache = Cache(path)
    rows = cache.select(["train"])
    speaker = speaker_for(
        cache, rows, cache.anchors(cache.photos_of(rows)[0].ids), RECIPES["default"].changed({"made_phrases": 100})
    )
    made = speaker.speak(np.arange(4), np.random.default_rng(0))
    return cache.words.words[made.tokens]


def test_new_wordings_cost_an_older_cache_only_themselves(scene_cache, monkeypatch):
    before = said_on(scene_cache)
    monkeypatch.setitem(vocabulary.SYNONYMS, "cup", "beaker")
    monkeypatch.setitem(wordings.PLACES, "left", Wording(3, wordings.PLACES["left"].choices + ", portside _"))
    monkeypatch.setitem(wordings.PLACES, "whole", Wording(1000, "unabridged _"))
    after = set(said_on(scene_cache).ravel().tolist())
    assert {"cup", "mug", "left", "red"} <= after & set(before.ravel().tolist())
    assert not {"beaker", "portside", "unabridged", "whole"} & after


def test_they_are_as_long_as_they_need_to_be(tmp_path):
    uncut = scenes.SETTINGS.model_copy(update={"text": scenes.SETTINGS.text.model_copy(update={"max_tokens": 0})})
    cache = scenes.write_cache(tmp_path / "cache", retold(scenes.generate(train=4, val=0), "cup"), settings=uncut)
    assert (Cache(cache).expressions.tokens.shape[1], said_on(cache).shape[1] > 8) == (1, True)
    assert Run(fit(cache, out=tmp_path / "run", epochs=1)).finished


@pytest.mark.parametrize(
    ("spelling", "names"),
    [
        ("tvmonitor", ["tv"]),
        ("diningtable", ["dining table"]),
        ("Potted_Plant", ["potted plant"]),
        ("sofa", ["couch"]),
        ("motorbike", ["motorcycle"]),
        ("aeroplane", ["airplane"]),
        ("Cabinet/shelf", ["cabinet", "shelf"]),
        ("bat_(animal)", ["bat"]),
        ("RedBloodCell", ["red blood cell"]),
        ("N/A", ["thing"]),
        ("LABEL_3", ["thing"]),
    ],
)
def test_a_checkpoints_spelling_is_said_in_plain_english(spelling, names):
    assert vocabulary.names_of(spelling) == names
    assert vocabulary.nouns(spelling) == vocabulary.nouns("/".join(names))


def test_with_no_phrases_of_either_kind_there_is_nothing_to_fit(tmp_path):
    cache = scenes.write_cache(tmp_path / "cache", retold(scenes.generate(train=4, val=0), None))
    with pytest.raises(ArcaError, match="has no phrases, and none are made"):
        fit(cache, out=tmp_path / "run", recipe="paper")


OTHERWISE = {"width": 64, "made_phrases": 4, "batch_size": 64}
OTHERWISE |= {"order_cue": False, "relation_encoder": False, "enhancer": False}


def test_features_that_tell_no_place_need_the_box_cue(tmp_path):
    whole = retold(scenes.generate(train=200, val=100), None)
    for number, scene in enumerate(whole[:100]):
        side, place = [("left", 0), ("right", -1)][number % 2]
        bbox = xyxy_to_xywh(scene.boxes_xyxy[scene.boxes_xyxy[:, 0].argsort()[place]]).tolist()
        scene.rows[:] = [dataclasses.replace(scene.rows[0], text=f"far {side} one", bbox=bbox)]
    cache = scenes.write_cache(tmp_path / "cache", whole)
    runs = (fit(cache, out=tmp_path / str(cue), settings={"box_cue": cue, **OTHERWISE}, epochs=25) for cue in (1, 0))
    with_it, without = (score_splits(run)["splits"]["val"]["accuracy"] for run in runs)
    assert with_it > without + 20


def test_extraction_knows_the_very_words_of_the_wordings():
    facts = [fact for table in (wordings.PLACES, wordings.COLOURED, wordings.RELATIONS) for fact in table.values()]
    said = [*(fact.choices for fact in facts), *wordings.COLOUR_WORDS.values(), *wordings.REQUEST]
    said += wordings.QUANTIFIERS.values()
    said += [text for name, text in vars(wordings).items() if name.isupper() and isinstance(text, str)]
    assert set(split_words(" ".join(said))) == set(vocabulary.GRAMMAR_WORDS.split())


def test_no_typo_or_filler_is_a_word_that_means_something():
    meaningful = {word for name in CLASSES for noun in vocabulary.nouns(name) for word in noun.split()}
    facts = (fact for table in (wordings.PLACES, wordings.COLOURED) for fact in table.values())
    meaningful |= {*split_words(" ".join([*(fact.choices for fact in facts), *wordings.COLOUR_WORDS.values()]))}
    typos = {typo for word in vocabulary.mistyped_words(CLASSES) for typo in vocabulary.typos(word)}
    assert len(typos) > 200
    assert not meaningful & {*typos, *vocabulary.FILLERS.split()}


@pytest.mark.parametrize(
    ("noun", "expected"),
    [
        ("dog", "dogs"),
        ("wine glass", "wine glasses"),
        ("bus", "buses"),
        ("puppy or dog", "puppies or dogs"),
        ("man or person", "men or people"),
        ("people or person", "people or people"),
        ("ace of spades", "aces of spades"),
        ("scissors", "scissors"),
        ("sheep", "sheep"),
        ("M8", "M8"),
    ],
)
def test_plurals(noun, expected):
    assert vocabulary.plural(noun) == expected
