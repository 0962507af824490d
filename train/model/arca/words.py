"""Teaching the speaker the user's own words, from the anchors that a partly trained head picks for their phrases."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from arca.cache.tables import PADDING
from arca.train.data.examples import in_batches
from arca.train.made_phrases.lexicon import GroundedPhrases, Lexicon, learn_words
from arca.train.model.arca.batches import AnchorExamples, Batch, SceneFeatures

logger = logging.getLogger(__name__)

MOST_PHRASES = 40_000  # enough for any word that is at all common
PHOTOS_AT_ONCE = 256


@torch.inference_mode()
def learn_lexicon(score: Callable[[Batch], Tensor], examples: AnchorExamples) -> Lexicon | None:
    """Learn a lexicon, unless no word can be told from the features. `score` gives a batch's [B, K] scores."""
    assert examples.speaker
    has_phrase, has_no_target = examples.tokens[:, 0] != PADDING, examples.targets.has_no_target
    rows = np.flatnonzero(has_phrase if has_no_target is None else has_phrase & ~has_no_target)
    rows = rows[:: 1 + len(rows) // MOST_PHRASES]
    if not rows.size:
        return None
    features, anchors = [], []
    for some in in_batches(rows, examples.rows_at_once):
        batch = examples.batch(examples.sample(some))
        scores, classes = score(batch), batch.scenes.classes[batch.own_photo]
        anchors.append(scores.argmax(1, keepdim=True))
        weights = scores.masked_fill(classes != classes.gather(1, anchors[-1]), -torch.inf).softmax(1)
        features.append(weights[:, None] @ _looks(batch.scenes)[batch.own_photo])
    looks, best = (torch.cat(each)[:, 0].cpu().numpy() for each in (features, anchors))
    all_classes = examples.detections.classes
    objects = np.ravel_multi_index((examples.photos[rows], best), all_classes.shape)
    spans = examples.subject_spans[rows]
    phrases = GroundedPhrases(examples.tokens[rows], spans, objects, all_classes.take(objects), looks)
    words = learn_words(phrases, examples.words, examples.speaker.is_learnable)
    if not words:
        return None
    photos = map(examples.scenes, in_batches(np.arange(len(all_classes)), PHOTOS_AT_ONCE))
    lexicon = Lexicon.of(words, all_classes, (_looks(each).cpu().numpy() for each in photos))
    learned = dict.fromkeys(wording.strip("_ ") for wording in lexicon.wordings)
    logger.info(f"Made phrases now use {len(learned)} of your words: {', '.join(learned)}.")
    return lexicon


def _looks(scenes: SceneFeatures) -> Tensor:
    """Gather [P, K, C] all that tells how each anchor looks: the frozen features, its colours and its box's shape."""
    frozen = [layer_norm(each, each.shape[-1:]) for each in (scenes.anchors, *scenes.experts)]
    sides = (scenes.boxes_xyxy[..., 2:] - scenes.boxes_xyxy[..., :2]) / scenes.sizes.amax(1)[:, None, None]
    return torch.cat([*frozen, scenes.colours.sqrt(), sides.log()], -1)
