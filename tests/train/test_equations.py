"""The fast forms equal the printed equations."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import printed
import scenes
from arca.cache import Cache
from arca.train.data import TOKEN_MULTIPLE, InputWidths, load_examples
from arca.train.losses import arca_losses
from arca.train.model import Arca, RelationEncoder, pair_geometry
from arca.train.model.inference import anchor_scores
from arca.train.recipes import RECIPES

ROWS = np.array([2, 1, 0, 5, 9, 6, 11, 13, 15, 17])  # phrases of two lengths; rows 0 and 1 share a photo


def build(scene_cache, experts=2, **settings):
    cache = Cache(scene_cache)
    examples = load_examples(cache, cache.select(["train"]), cache.settings.experts[:experts], [], torch.device("cpu"))
    torch.manual_seed(0)
    corners = 100 * torch.rand(*examples.scenes.boxes_xyxy.shape[:2], 2)
    overlapping = torch.cat([corners, corners + 40 + 60 * torch.rand_like(corners)], -1)
    examples = dataclasses.replace(examples, scenes=examples.scenes._replace(boxes_xyxy=overlapping))
    recipe = RECIPES["paper"].changed(scenes.SMALL | {"attention_layers": 2, "dropout": 0} | settings)
    model = Arca(recipe, examples.widths)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)  # no bias stays at 0, and no gain at 1
    return model, examples


@pytest.mark.parametrize(
    ("contrast", "candidates", "experts"), [("best", "pairs", 2), ("within_photo", "pairs", 1), ("bag", "anchors", 0)]
)
def test_loss_and_gradients(scene_cache, contrast, candidates, experts):
    model, examples = build(scene_cache, experts, contrast=contrast, relation_loss_on=candidates, consistency_top_k=2)
    batch = examples.batch(ROWS)
    terms = arca_losses(model, model(batch), batch.own_photo)
    fast, reference = sum(terms.values()), printed.loss(model, examples, ROWS)

    assert list(terms) == ["attribute", "relation", "diversity", "consistency"]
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
    batch = examples.batch(ROWS)
    own = model(batch).within(batch.own_photo)
    scores = anchor_scores(own, model.recipe)
    for place, row in enumerate(ROWS):
        by_attribute, pairs = printed.similarities(model, examples, row, examples.photos[row])
        assert_close((own.attribute[place], own.relation[place]), (by_attribute, pairs))
        kept = {anchor: score for anchor, score in enumerate(scores[place]) if score > -torch.inf}
        assert_close(kept, printed.fused_scores(by_attribute, pairs, 2))


def test_relation_features_in_full():
    torch.manual_seed(0)
    encoder, anchors = RelationEncoder(16, 8), torch.randn(1, 2, 16)
    boxes, size = torch.tensor([[[0.0, 0, 50, 40], [30, 10, 90, 90]]]), torch.tensor([[100.0, 120]])
    features = encoder(anchors, pair_geometry(boxes, size)).features()
    expected = printed.relation(encoder, anchors[0, 1], anchors[0, 0], printed.geometry(*boxes[0].flip(0), size[0]))
    assert_close(features[0, 1, 0], expected)


def test_a_batch_holds_each_photo_once_and_little_padding(scene_cache):
    batch = build(scene_cache)[1].batch(np.arange(64))
    assert len(batch.scenes.anchors) == 32
    assert 0 <= len(batch.phrases.slots) - batch.phrases.mask.sum() < TOKEN_MULTIPLE


def test_the_paper_recipe_has_the_papers_size():
    model = Arca(RECIPES["paper"], InputWidths(words=384, anchors=256, experts=(384,)))
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 1) == 13.7
