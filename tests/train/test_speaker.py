"""What made phrases say is true, and a head learns each construction from them."""

import re
from collections import Counter

import numpy as np
import pytest

import scenes
from arca.cache import Cache
from arca.cache.boxes import xyxy_to_xywh
from arca.evaluate import score_splits
from arca.extract.annotations import Row
from arca.train import fit
from arca.train.made_phrases import speaker, speaker_for
from arca.train.made_phrases.claims import NOTHING, draw

ORDINALS = ["first", "second", "third", "fourth"]
UNCUT = scenes.SETTINGS.model_copy(update={"text": scenes.SETTINGS.text.model_copy(update={"max_tokens": 0})})


def crowd(scene, number):
    """Two, three or four dogs, and else cups, with no phrase to train on."""
    kinds = np.where(np.arange(scenes.COUNT) < 2 + number % 3, scenes.KINDS.index("dog"), scenes.KINDS.index("cup"))
    scene = scene._replace(kinds=kinds, rows=[Row("", scene.name, None)])
    if scene.name.startswith("train"):
        return scene
    dogs = np.flatnonzero(kinds == kinds[0])
    dogs = dogs[scene.boxes_xyxy[dogs, 0].argsort()]
    if len(dogs) == 2:
        asked = {
            "negated": ("the dog that is not on the right", dogs[0]),
            "colour": (f"dog that is not {scenes.COLOURS[scene.colours[dogs[0]]]}", dogs[1]),
            "request": ("hello i would really like you to show me the dog on the right please", dogs[1]),
        }
    else:
        place = 1 + number % 2
        asked = {"ordinal": (f"the {ORDINALS[place]} dog from the left", dogs[place])}
    boxes = xyxy_to_xywh(scene.boxes_xyxy).tolist()
    return scene._replace(
        rows=[Row("", scene.name, text, boxes[dog], "val", name) for name, (text, dog) in asked.items()]
    )


@pytest.fixture(scope="module")
def crowds(tmp_path_factory):
    whole = [crowd(scene, number) for number, scene in enumerate(scenes.generate(train=200, val=120))]
    return scenes.write_cache(tmp_path_factory.mktemp("crowds") / "cache", whole, settings=UNCUT)


def spoken(path, per_photo=150):
    """Yields each made phrase with its photo's anchors, its target and whom it may mean."""
    cache = Cache(path)
    rows = cache.select(["train"])
    anchors = cache.anchors(cache.photos_of(rows)[0].ids)
    made = speaker_for(cache, rows, anchors, per_photo).speak(np.arange(len(anchors)), np.random.default_rng(0))
    for number, words in enumerate(cache.words.words[made.tokens].tolist()):
        yield " ".join(filter(None, words)), anchors.take(number // per_photo), made.anchors[number], made.fits[number]


@pytest.mark.parametrize("remembered_bytes", [0, 2**28])
def test_what_is_said_is_true(crowds, monkeypatch, remembered_bytes):
    monkeypatch.setattr(speaker, "REMEMBERED_BYTES", remembered_bytes)
    said, true = Counter(), Counter()
    for text, anchors, target, fits in spoken(crowds):
        x, is_dog = anchors.boxes_xyxy[:, 0], anchors.classes == scenes.KINDS.index("dog")
        rank = ((x < x[:, None]) & is_dog).sum(1)
        area = (anchors.boxes_xyxy[:, 2:] - anchors.boxes_xyxy[:, :2]).prod(1)
        is_red = anchors.colours[:, 0, 3] == 1
        claims = {
            "dog": is_dog,
            "leftmost dog": is_dog & (rank == 0),
            "(second|2nd) dog from (the )?left": is_dog & (rank == 1),
            "(third|3rd) dog from (the )?left": is_dog & (rank == 2),
            "(fourth|4th) dog from (the )?left": is_dog & (rank == 3),
            "smallest dog": is_dog & (area < 1.2 * area[is_dog].min(initial=1e9)),
            "red dog": is_dog & is_red,
            "dog (that is |which isn t |not |that is not )(?<!that is )red": is_dog & ~is_red,
            "dog (that is |which is )?not (on |at |to )?(the )?left": is_dog & (rank > 0),
        }
        for pattern, holds in claims.items():
            if re.fullmatch(f"(the |a )?{pattern}", text):
                said[pattern] += 1
                true[pattern] += holds[target] and fits[holds].sum() > 0.8
    assert len(said) == 9
    assert {pattern: true[pattern] / said[pattern] > 0.9 for pattern in said} == dict.fromkeys(said, True)


def test_a_phrase_that_fits_several_anchors_is_taught_as_such(crowds):
    shares = [
        fits[anchors.classes == anchors.classes[target]]
        for text, anchors, target, fits in spoken(crowds)
        if text == "dog"
    ]
    assert len(shares) > 20
    assert np.median([each.max() for each in shares]) < 0.8


def test_a_kind_is_only_ever_said_beside_its_class(crowds):
    said = [text for text, *_ in spoken(crowds, 20) if "puppy" in text]
    assert len(said) > 20
    assert [text for text in said if not re.search("puppy or dog|dog or puppy", text)] == []


def test_a_phrase_that_would_be_cut_says_only_its_noun(tmp_path):
    cut = UNCUT.model_copy(update={"text": UNCUT.text.model_copy(update={"max_tokens": 3})})
    whole = [crowd(scene, number) for number, scene in enumerate(scenes.generate(train=20, val=0))]
    texts = [text.split() for text, *_ in spoken(scenes.write_cache(tmp_path / "cache", whole, settings=cut))]
    assert max(map(len, texts)) == 3
    assert not {words[-1] for words in texts} & {"not", "the", "from", "isn", "next", "with"}


def test_a_head_learns_negation_ordinals_and_requests_from_photos_alone(crowds, tmp_path):
    run = fit(crowds, out=tmp_path, settings={"width": 64}, epochs=45)
    scores = {name: part["accuracy"] for name, part in score_splits(run)["splits"]["val"]["by_dataset"].items()}
    assert {name: accuracy >= 70 for name, accuracy in scores.items()} == dict.fromkeys(scores, True), scores
    assert len(scores) == 4


def test_draws_follow_their_weights_and_never_take_a_weight_of_zero():
    drawn = draw(np.array([[0, 1, 0, 3, 0], [0, 0, 0, 0, 0], [1e-30, 0, 0, 0, 0]]), 4000, np.random.default_rng(0))
    assert np.bincount(drawn[0], minlength=5) / 4000 == pytest.approx([0, 0.25, 0, 0.75, 0], abs=0.03)
    assert [set(row) for row in drawn.tolist()] == [{1, 3}, {NOTHING}, {0}]
