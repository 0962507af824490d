"""From the matcher's judgements to none, one or several boxes."""

import dataclasses

import numpy as np
import pytest
import torch

import scenes
from arca.cache import Cache
from arca.train.fitting import Fit
from arca.train.made_phrases.message import ALL
from arca.train.model.arca.losses import arca_losses
from arca.train.model.arca.match_losses import _of_given_phrases
from arca.train.model.arca.matcher import RARELY, Judgements
from arca.train.model.arca.matches import Answers, answer, with_parts
from arca.train.model.interface import ground
from arca.train.recipes import RECIPES

YES, NO = 12.0, -12.0
APART = [[0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 250, 50], [300, 0, 350, 50]]


def prepared(cache, recipe="default", **settings):
    return Fit(Cache(cache), RECIPES[recipe].changed(scenes.SMALL | settings), None, torch.device("cpu"))


@pytest.fixture(scope="module")
def examples(scene_cache):
    return prepared(scene_cache).examples


def answered(examples, holds, count=1, is_real=(1, 1, 1, 1), boxes=APART, landmark=0):
    """Answer a phrase that chooses the four anchors in their order, all of class 0."""
    batch = examples.batch(examples.sample(np.array([0])))
    batch.scenes.boxes_xyxy[0], batch.scenes.classes[0] = torch.tensor(boxes), 0
    sure = 30 * torch.eye(7)
    judged = Judgements(
        queries=torch.tensor([holds]) - RARELY,
        subjects=sure[[1]],
        landmarks=sure[[landmark]],
        counts=sure[[count], :5],
        joints=torch.zeros(1, 1),
        keys=torch.eye(4)[None],
        is_real=torch.tensor([is_real]),
    )
    return answer(torch.tensor([[9.0, 3, 2, 1]]), judged, batch)


@pytest.mark.parametrize(
    ("judged", "expected"),
    [
        ({"holds": [YES, YES, NO, NO]}, [0]),
        ({"holds": [NO] * 4}, []),
        ({"holds": [YES] * 4, "is_real": [0.01] * 4}, []),
        ({"holds": [-1.0] * 4, "landmark": 1}, [0]),
        ({"holds": [-1.0] * 4, "landmark": 2}, []),
        ({"holds": [YES, NO, YES, YES], "count": ALL}, [0, 2, 3]),
        ({"holds": [NO, NO, NO, YES], "count": ALL}, [3]),
        ({"holds": [NO] * 4, "count": ALL}, []),
        ({"holds": [YES] * 4, "count": ALL, "is_real": [1, 0.3, 1, 0.3]}, [0, 2]),
        ({"holds": [YES] * 4, "count": ALL, "boxes": [APART[0], [5, 0, 55, 50], *APART[2:]]}, [0, 2, 3]),
        ({"holds": [YES, NO, YES, YES], "count": 2}, [0, 2]),
        ({"holds": [YES, NO, NO, NO], "count": 3}, [0]),
        ({"holds": [YES] * 4, "count": 2, "boxes": [APART[0], [5, 0, 55, 50], *APART[2:]]}, [0, 2]),
    ],
)
def test_matches(examples, judged, expected):
    probabilities, match_scores, presence = answered(examples, **judged)
    assert match_scores[0].nonzero().flatten().tolist() == expected
    assert (presence.item() > 0.5) == bool(expected)
    assert max(probabilities.max(), match_scores.max()) <= presence.item() + 1e-6


def test_a_sure_choice_has_a_low_score_if_nothing_fits(examples):
    assert answered(examples, [YES] * 4).probabilities.max() > 0.99
    assert answered(examples, [NO] * 4).probabilities.max() < 0.01


def test_each_part_of_a_conjunction_is_answered_on_its_own():
    tokens, asked = torch.tensor([[5, 6, 9, 7, 9, 8], [5, 6, 7, 0, 0, 0], [9, 5, 9, 9, 0, 0]]), []

    def answer_to(owners, parts):
        asked.extend((owner, part[part > 0].tolist()) for owner, part in zip(owners.tolist(), parts, strict=True))
        match_scores = torch.tensor([[0.9, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0.7, 0], [0, 0.6, 0, 0], [0, 0.8, 0, 0]])
        return Answers(match_scores, match_scores, match_scores.amax(1))

    whole = Answers(torch.full((3, 4), 0.1), torch.tensor([[0, 0, 0, 0.5]] * 3), torch.full((3,), 0.55))
    joints, boxes_xyxy = torch.where(tokens == 9, YES, NO), torch.tensor([APART] * 3)
    _, match_scores, presence = with_parts(whole, joints, tokens, boxes_xyxy, answer_to)
    # A phrase's first and last words divide nothing.
    assert asked == [(0, [5, 6]), (0, [7]), (0, [8]), (2, [9, 5]), (2, [9])]
    assert match_scores.numpy() == pytest.approx(np.array([[0.9, 0, 0.7, 0], [0, 0, 0, 0.5], [0, 0.8, 0, 0]]))
    assert presence.tolist() == pytest.approx([0.9, 0.55, 0.8])


@pytest.mark.parametrize(("recipe", "settings"), [("paper", {}), ("default", {"made_phrases": 0})])
def test_a_head_that_has_not_learned_them_gives_its_one_box(scene_cache, recipe, settings):
    fit = prepared(scene_cache, recipe, **settings)
    predictions = ground(fit.model.eval(), fit.examples)
    assert np.isnan(predictions.presence).all()
    assert (predictions.is_match == [True, False, False, False]).all()


def test_a_detectors_scale_does_not_decide_what_is_real(scene_cache):
    fit = prepared(scene_cache)
    examples, matcher = fit.examples, fit.model.matcher
    batch = examples.batch(examples.sample(np.arange(8)))
    batch.scenes.objectness[:, 1:] = torch.tensor([0.9, 0.6, 0.1])
    before = fit.model(batch).judgements.is_real
    assert (before[:, :2] > 0.5).all()
    assert (before[:, 2:] < 0.5).all()
    is_empty = np.arange(len(examples.detections))[:, None] % 3 > 0  # Most photos show nothing, and have no say.
    timid = dataclasses.replace(examples.detections, objectness=np.where(is_empty, 0.01, 0.25).repeat(4, 1))
    matcher.measure(timid, examples.photo_sizes)
    batch.scenes.objectness.div_(4)
    assert torch.allclose(fit.model(batch).judgements.is_real, before)


def test_a_phrase_that_is_said_to_fit_nothing_is_not_taught_to_fit_its_photo(tmp_path):
    whole = scenes.generate(train=4, val=0)
    whole[0].rows[0] = dataclasses.replace(whole[0].rows[0], bbox=None, bboxes=())
    fit = prepared(scenes.write_cache(tmp_path / "cache", whole), dropout=0, word_noise=0)
    batch = fit.examples.batch(fit.examples.sample(np.arange(8), np.random.default_rng(0)))
    encoding = fit.model(batch)
    terms = arca_losses(fit.model, encoding, batch)
    (of_contrast,) = torch.autograd.grad(terms["contrast"], encoding.subjects, retain_graph=True)
    assert of_contrast[:8].any(1).tolist() == [False] + [True] * 7

    def presence_loss(own_logit):
        holds = torch.zeros(8, 4, 4)
        holds[0, 0] = own_logit
        return _of_given_phrases(holds, encoding.judgements.subjects[:8], encoding.judgements.is_real, batch)

    assert presence_loss(NO) < presence_loss(YES)


def test_a_common_phrase_is_hardly_taught_to_be_false_in_a_photo_that_has_its_class(tmp_path):
    whole = scenes.generate(train=4, val=0)
    for number, scene in enumerate(whole):
        texts = "the cup", f"the {scenes.COLOURS[number]} cup"
        scene.rows[:] = [dataclasses.replace(row, text=text) for row, text in zip(scene.rows, texts, strict=True)]
    fit = prepared(scenes.write_cache(tmp_path / "cache", whole))
    batch = fit.examples.batch(fit.examples.sample(np.arange(8), np.random.default_rng(0)))
    batch.scenes.classes[:] = torch.tensor([0, 0, 1, 1])[:, None]
    holds, subjects = torch.zeros(8, 4, 4, requires_grad=True), torch.tensor([NO, YES, NO]).expand(8, 3)
    (gradients,) = torch.autograd.grad(_of_given_phrases(holds, subjects, torch.ones(4, 4), batch), holds)
    common, rare = gradients[:2].sum(2) / gradients[0, 3].sum()
    assert common.tolist() == pytest.approx([-3, 0.25, 1, 1])
    assert rare.tolist() == pytest.approx([-3, 1, 1, 1])
