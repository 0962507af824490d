"""What made phrases say is true, and a head learns each construction from them."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import scenes
from arca.cache import Cache
from arca.cache.boxes import xyxy_to_xywh
from arca.cache.tables import Anchors
from arca.evaluate import score_splits
from arca.extract.annotations import Row
from arca.train import fit
from arca.train.data.examples import in_batches
from arca.train.made_phrases import speaker, speaker_for, wordings
from arca.train.made_phrases.claims import NOTHING, draw
from arca.train.made_phrases.message import ALL
from arca.train.recipes import RECIPES

pytestmark = pytest.mark.usefixtures("in_float32")

DOG, CUP = scenes.KINDS.index("dog"), scenes.KINDS.index("cup")
ORDINALS = ["first", "second", "third", "fourth"]
UNCUT = scenes.SETTINGS.model_copy(update={"text": scenes.SETTINGS.text.model_copy(update={"max_tokens": 0})})


def crowd(scene, number):
    """Two, three or four dogs, and else cups, with no phrase to train on."""
    kinds = np.where(np.arange(scenes.COUNT) < 2 + number % 3, DOG, CUP)
    scene = scene._replace(kinds=kinds, rows=[Row("", scene.name, None)])
    if scene.name.startswith("train"):
        return scene
    dogs = np.flatnonzero(kinds == kinds[0])
    dogs = dogs[scene.boxes_xyxy[dogs, 0].argsort()]
    colours = [scenes.COLOURS[colour] for colour in scene.colours[dogs]]
    if len(dogs) == 2:
        asked = {
            "negated": ("the dog that is not on the right", dogs[:1]),
            "colour": (f"dog that is not {colours[0]}", dogs[1:]),
            "request": ("hello i would really like you to show me the dog on the right please", dogs[1:]),
            "false fact": (f"the {min(set(scenes.COLOURS) - set(colours))} dog", []),
            "one thing": (f"the dog that is {colours[0]} and not on the right", dogs[:1]),
        }
    else:
        place = 1 + number % 2
        asked = {
            "ordinal": (f"the {ORDINALS[place]} dog from the left", dogs[[place]]),
            "plural": ("all the dogs", dogs),
            "counted": ("two dogs on the left", dogs[:2]),
            "conjunction": (f"the {colours[1]} dog and the dog on the far left", dogs[:2]),
        }
        if len(dogs) == scenes.COUNT:
            asked["absent class"] = "the cup", []
    boxes = xyxy_to_xywh(scene.boxes_xyxy).tolist()
    rows = [
        Row("", scene.name, text, None, "val", name, bboxes=[boxes[dog] for dog in meant])
        for name, (text, meant) in asked.items()
    ]
    return scene._replace(rows=rows)


@pytest.fixture(scope="module")
def crowds(tmp_path_factory):
    whole = [crowd(scene, number) for number, scene in enumerate(scenes.generate(train=200, val=120))]
    return scenes.write_cache(tmp_path_factory.mktemp("crowds") / "cache", whole, settings=UNCUT)


class Spoken(NamedTuple):
    text: str
    anchors: Anchors  # of its own photo
    fits: np.ndarray
    holds: np.ndarray  # of the anchors of every photo
    count: int
    joint: int


def spoken(path, per_photo=150):
    cache = Cache(path)
    rows = cache.select(["train"])
    anchors = cache.anchors(cache.photos_of(rows)[0].ids)
    speaker = speaker_for(cache, rows, anchors, RECIPES["default"].changed({"made_phrases": per_photo}))
    random = np.random.default_rng(0)
    for photos in in_batches(np.arange(len(anchors)), 20):
        made, own = speaker.speak(photos, random), [anchors.take(photo) for photo in photos]
        for row, words in enumerate(cache.words.words[made.tokens].tolist()):
            known = made.fits[row], made.holds[row], made.message.counts[row], made.joints[row]
            yield Spoken(" ".join(filter(None, words)), own[row // per_photo], *known), own


@pytest.mark.parametrize("remembered_bytes", [0, 2**28])
def test_what_is_said_is_true(crowds, monkeypatch, remembered_bytes):
    monkeypatch.setattr(speaker, "REMEMBERED_BYTES", remembered_bytes)
    said, true = Counter(), Counter()
    for (text, anchors, fits, *_), _ in spoken(crowds):
        if not fits.any():
            continue  # Its class was drawn at random, and its photo lacks it.
        x, is_dog = anchors.boxes_xyxy[:, 0], anchors.classes == DOG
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
                true[pattern] += fits[holds].sum() > 0.8
    assert len(said) == 9
    assert {pattern: true[pattern] / said[pattern] > 0.95 for pattern in said} == dict.fromkeys(said, True)


def test_a_phrase_that_fits_several_anchors_is_taught_as_such(crowds):
    shares = [each.fits for each, _ in spoken(crowds) if each.text == "dog"]
    assert len(shares) > 20
    assert np.median([each.max() for each in shares]) < 0.8


def test_a_kind_is_only_ever_said_beside_its_class(crowds):
    said = [each.text for each, _ in spoken(crowds, 20) if "puppy" in each.text]
    assert len(said) > 20
    assert [text for text in said if not re.search("puppy or dog|dog or puppy", text)] == []


def test_a_phrase_that_would_be_cut_says_only_its_noun(tmp_path):
    cut = UNCUT.model_copy(update={"text": UNCUT.text.model_copy(update={"max_tokens": 3})})
    whole = [crowd(scene, number) for number, scene in enumerate(scenes.generate(train=20, val=0))]
    texts = [each.text.split() for each, _ in spoken(scenes.write_cache(tmp_path / "cache", whole, settings=cut))]
    assert max(map(len, texts)) == 3
    assert not {words[-1] for words in texts} & {"not", "the", "from", "isn", "next", "with"}


def test_a_phrase_is_false_where_its_class_or_one_fact_is_lacking(crowds):
    def is_red_dog(anchors):
        return (anchors.classes == DOG) & (anchors.colours[:, 0, 3] == 1)

    truths = {
        "dogs?": lambda anchors: anchors.classes == DOG,
        "cats?": lambda anchors: anchors.classes < 0,
        "red dogs?": is_red_dog,
        "(leftmost|smallest) dog": lambda anchors: anchors.classes == DOG,  # There is one wherever a dog is.
        "dog (to the |on the )?left of (a |the )?cups?": lambda anchors: (
            (anchors.classes == DOG) & (anchors.classes == CUP).any()
        ),
    }
    checked = Counter()
    for said, photos in spoken(crowds):
        for pattern, truth in truths.items():
            if re.fullmatch(f"(all )?(the |a )?{pattern}", said.text) and checked[pattern] < 20:
                checked[pattern] += 1
                is_true, holds = np.stack(list(map(truth, photos))), said.holds > 0.5
                assert not (holds & ~is_true).any(), said.text
                assert "left of" in said.text or (holds == is_true).all(), said.text
    assert len(checked) == len(truths)


def test_counts_and_joints_are_what_the_words_say(crowds):
    counts, kinds_of_and = {}, Counter()
    for (text, *_, count, joint), _ in spoken(crowds, 50):
        counts.setdefault(text, set()).add(count)
        if joint != NOTHING:
            assert text.split()[joint] in ("and", "as"), text
        kinds_of_and[joint != NOTHING] += " and " in text
    expected = {"the dog": {1}, "the dogs": {ALL}, "every dog": {ALL}, "two dogs": {2}, "three dogs": {3}}
    assert {text: counts[text] for text in expected} == expected
    assert min(kinds_of_and[True], kinds_of_and[False]) > 100


def test_a_head_learns_each_construction_from_photos_alone(crowds, tmp_path, monkeypatch):
    for name in (f"{place} from {side}" for place in (2, 3) for side in ("left", "right")):
        # An ordinal takes the most phrases to learn, so a fit this short has to hear it more often.
        monkeypatch.setitem(wordings.PLACES, name, wordings.PLACES[name]._replace(weight=3))
    settings = {"width": 64, "relation_encoder": False, "enhancer": False, "learning_rate": 8e-3}
    run = fit(crowds, out=tmp_path, settings=settings | {"weight_decay": 0.3, "word_noise": 0}, epochs=90)
    scores = {
        name: part.get("precision_at_f1", part["accuracy"])
        for name, part in score_splits(run)["splits"]["val"]["by_dataset"].items()
    }
    assert {name: score >= 80 for name, score in scores.items()} == dict.fromkeys(scores, True), scores
    assert len(scores) == 10


def test_draws_follow_their_weights_and_never_take_a_weight_of_zero():
    drawn = draw(np.array([[0, 1, 0, 3, 0], [0, 0, 0, 0, 0], [1e-30, 0, 0, 0, 0]]), 4000, np.random.default_rng(0))
    assert np.bincount(drawn[0], minlength=5) / 4000 == pytest.approx([0, 0.25, 0, 0.75, 0], abs=0.03)
    assert [set(row) for row in drawn.tolist()] == [{1, 3}, {NOTHING}, {0}]
