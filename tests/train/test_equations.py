"""The fast forms equal the printed equations."""

import dataclasses
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import additions
import printed
import scenes
from arca.cache import Cache
from arca.extract.runtime.devices import fast_precision
from arca.train.data.examples import EncodedRows, InputWidths
from arca.train.loop import Trainer
from arca.train.made_phrases import speaker_for
from arca.train.model import RelationEncoder, pair_geometry
from arca.train.model.arca.batches import AnchorExamples, Targets
from arca.train.model.arca.head import Arca
from arca.train.model.arca.inference import anchor_scores
from arca.train.model.arca.losses import arca_losses
from arca.train.model.arca.lstm import Lstm
from arca.train.model.arca.packing import EMPTY, TOKEN_MULTIPLE, pack, share_rows
from arca.train.model.layers import Dropout
from arca.train.optimizer import BETAS
from arca.train.recipes import RECIPES

ROWS = np.array([2, 1, 0, 5, 9, 6, 11, 13, 15, 17])  # phrases of two lengths; rows 0 and 1 share a photo


def build(scene_cache, experts=2, **settings):
    cache = Cache(scene_cache)
    encoded = EncodedRows.from_cache(cache, cache.select(["train"]), cache.settings.experts[:experts])
    torch.manual_seed(0)
    corners = 100 * torch.rand(*encoded.anchors.boxes_xyxy.shape[:2], 2)
    overlapping = torch.cat([corners, corners + 40 + 60 * torch.rand_like(corners)], -1).numpy()
    encoded = encoded._replace(anchors=dataclasses.replace(encoded.anchors, boxes_xyxy=overlapping))
    recipe = RECIPES["paper"].changed(scenes.SMALL | {"attention_layers": 2, "dropout": 0} | settings)
    examples = AnchorExamples.of(encoded, recipe, [], torch.device("cpu"))
    model = Arca(recipe, examples.widths, cache.settings.detector)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)  # no bias stays at 0, and no gain at 1
    return model, examples


@pytest.mark.parametrize(
    ("contrast", "joint", "experts"), [("best", False, 2), ("within_photo", False, 1), ("bag", True, 0)]
)
def test_loss_and_gradients(scene_cache, contrast, joint, experts):
    model, examples = build(scene_cache, experts, contrast=contrast, joint_contrast=joint, consistency_top_k=2)
    batch = examples.batch(examples.sample(ROWS))
    terms = arca_losses(model, model(batch), batch)
    fast, reference = sum(terms.values()), printed.loss(model, examples, ROWS)

    assert list(terms) == [*(["contrast"] if joint else ["attribute", "relation"]), "consistency", "diversity"]
    assert_close(fast, reference)
    parameters = dict(model.named_parameters())
    fast_gradients, gradients = (
        dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))
        for loss in (fast, reference)
    )
    assert_close(fast_gradients, gradients, rtol=1e-3, atol=2e-6)
    assert not {name: gradient.abs().max() for name, gradient in gradients.items() if gradient.abs().max() < 1e-4}


@torch.no_grad()
def test_similarities_and_inference(scene_cache):
    model, examples = build(scene_cache, inference_top_k=2)
    batch = examples.batch(examples.sample(ROWS))
    own = model(batch).photos(batch.own_photo).photo_by_photo()
    scores = anchor_scores(own, model.recipe)
    for place, row in enumerate(ROWS):
        by_attribute, pairs = printed.similarities(model, examples, row, examples.photos[row])
        assert_close((own.attribute[place], own.relation[place]), (by_attribute, pairs))
        kept = {anchor: score for anchor, score in enumerate(scores[place]) if score > -torch.inf}
        assert_close(kept, printed.fused_scores(by_attribute, pairs, 2))


@torch.no_grad()
def test_with_our_additions_all_ways_of_scoring_agree(scene_cache):
    model, examples = build(scene_cache, **RECIPES["default"].settings())
    model.eval()
    batch = examples.batch(examples.sample(np.arange(8)))  # two phrases for each photo
    encoding = model(batch)
    expected = encoding.across().within(batch.own_photo)
    assert_close(encoding.photo_by_photo(), expected, atol=1e-4, rtol=0)
    assert_close(encoding.photos(batch.own_photo).photo_by_photo(), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_default_recipes_scores_and_its_loss_on_made_phrases(scene_cache):
    model, examples = build(
        scene_cache, **RECIPES["default"].settings() | {"width": 16, "prototypes": 8, "made_phrases": 3}
    )
    model.eval()
    cache = Cache(scene_cache)
    speaker = speaker_for(cache, cache.select(["train"]), examples.detections, model.recipe)
    examples = dataclasses.replace(examples, speaker=speaker, targets=Targets(commonness=np.zeros(len(examples))))
    sample = examples.sample(ROWS[:3], np.random.default_rng(0))
    batch = examples.batch(sample)
    batch.scenes.objectness.uniform_(0.1, 1)
    batch.scenes.classes.remainder_(2)  # so that each anchor has others to be ranked among
    expected = [
        additions.default_scores(model, examples.word_vectors[tokens[tokens > 0]], batch.scenes, photo)
        for tokens, photo in zip(sample.tokens, sample.own_photo, strict=True)
    ]
    own = model(batch).photos(torch.from_numpy(sample.own_photo)).photo_by_photo()
    assert_close(anchor_scores(own, model.recipe), torch.stack(expected), rtol=1e-4, atol=1e-4)
    made_loss = additions.made_loss(expected[3:], sample.made.fits.tolist())
    assert len(sample.made.fits) == 6
    assert_close(arca_losses(model, model(batch), batch)["made"], made_loss, rtol=1e-4, atol=1e-4)


def test_the_prior_alone_decides_when_the_phrase_says_nothing(scene_cache):
    model, examples = build(scene_cache, prior=True)
    batch = examples.batch(examples.sample(np.array([0])))
    batch.scenes.objectness[0] = torch.tensor([1, 0.5, 0.25, 1])
    silent = model(batch)._replace(sentences=torch.zeros(1, 32), subjects=torch.zeros(1, 32))
    corners = batch.scenes.boxes_xyxy[0]
    expected = batch.scenes.objectness[0] * (corners[:, 2:] - corners[:, :2]).prod(1).sqrt()
    assert_close(anchor_scores(silent.photo_by_photo(), model.recipe).exp()[0], expected / expected.sum())


@pytest.mark.parametrize("round_steps", [False, True])
def test_the_lstms_training_pass_has_the_states_and_gradients_of_torchs(round_steps):
    torch.manual_seed(0)
    lstm, vectors = Lstm(5, 4).double(), torch.randn(7, 5, dtype=torch.float64, requires_grad=True)
    step_sizes = torch.from_numpy(pack(np.arange(9) < np.arange(20)[:, None] % 9 + 1, round_steps)[1])
    words = torch.randint(7, [step_sizes.sum()])
    weights = torch.randn(len(words), 4)
    fast, reference = (lstm.train(mode).states(vectors, words, step_sizes) for mode in (True, False))
    assert_close(fast, reference)
    gradients = (torch.autograd.grad((z * weights).sum(), [vectors, *lstm.parameters()]) for z in (fast, reference))
    assert_close(*gradients, rtol=1e-5, atol=1e-6)


def test_relation_features_in_full():
    torch.manual_seed(0)
    encoder, anchors = RelationEncoder(16, 8), torch.randn(1, 2, 16)
    boxes, size = torch.tensor([[[0.0, 0, 50, 40], [30, 10, 90, 90]]]), torch.tensor([[100.0, 120]])
    features = encoder(anchors, pair_geometry(boxes, size)).features()
    expected = printed.relation(encoder, anchors[0, 1], anchors[0, 0], printed.geometry(*boxes[0].flip(0), size[0]))
    assert_close(features[0, 1, 0], expected)


def test_a_batch_holds_each_photo_once_and_little_padding(scene_cache):
    examples = build(scene_cache)[1]
    batch = examples.batch(examples.sample(np.arange(64)))
    assert len(batch.scenes.anchors) == 32
    assert 0 <= len(batch.phrases.slots) - batch.phrases.mask.sum() < TOKEN_MULTIPLE


def test_the_paper_recipe_has_the_papers_size():
    model = Arca(RECIPES["paper"], InputWidths(words=384, anchors=256, experts=(384,)), scenes.SETTINGS.detector)
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 1) == 13.7


def test_phrases_share_rows_without_sharing_places():
    mask = np.arange(15) < np.random.default_rng(0).integers(1, 16, (64, 1))
    slots = pack(mask)[0]
    positions, phrase_ids = share_rows(mask, slots)
    assert len(set(positions)) == len(slots) > 0.9 * phrase_ids.size
    assert [(phrase_ids == phrase).any(1).sum() for phrase in range(64)] == [1] * 64
    assert np.bincount(phrase_ids[phrase_ids != EMPTY]).tolist() == mask.sum(1).tolist()


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropout, ones = Dropout(share), torch.ones(20_001, 7)
    dropped = dropout(ones)
    assert_close((dropped == 0).float().mean(0), torch.full([7], share), atol=0.01, rtol=0)
    assert_close(dropped.unique(), torch.tensor([0, 1 / (1 - share)]))
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("limit", [0.01, 1e6])
def test_gradients_are_clipped_as_by_torchs_own_function(scene_cache, limit):
    model, examples = build(scene_cache, max_gradient_norm=limit)
    batch, reference = examples.batch(examples.sample(ROWS)), deepcopy(model)
    with fast_precision(examples.device):
        terms = arca_losses(reference, reference(batch), batch)
    sum(terms.values()).backward()
    assert 0.01 < torch.nn.utils.clip_grad_norm_(reference.parameters(), limit) < 1e6
    trainer = Trainer(model, examples)
    trainer.learn(batch, batch, epochs_done=0)
    means = [trainer.optimizer.moments[each].exp_avg / (1 - BETAS[0]) for each in model.parameters()]
    assert_close(means, [each.grad for each in reference.parameters()], rtol=1e-3, atol=1e-7)
