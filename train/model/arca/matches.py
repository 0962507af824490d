"""Ours: from the matcher's judgements to an answer of none, one or several boxes, with probabilities."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from arca.cache.boxes import iou
from arca.cache.tables import PADDING
from arca.train.made_phrases.message import ALL
from arca.train.model.arca.batches import Batch
from arca.train.model.arca.matcher import Judgements

# Made phrases are often true of several things, and teach the head to hedge. People take care to be understood.
TEMPERATURE = 0.7
# People say much that the frozen models cannot see, so little evidence makes a thing as likely there as not.
EVEN_EVIDENCE, STEEPNESS = 0.16, 1.25
UNKNOWN_EVIDENCE = 0.28  # towards which a phrase is drawn, up to halfway, if it names none of the detector's classes
GLIMPSED = 0.2  # a landmark counts as there from this chance of being real. It is often small or half hidden
LANDMARK_MISSED, LANDMARK_POWER = 0.02, 0.25
LEAST_JOINT = -1.5  # a logit. A wrong split costs little, as its parts mostly find the same thing
SAME_THING = 0.5  # an IoU


class Answers(NamedTuple):
    """The answers to B phrases, with the anchors in their own order. `Predictions` explains the fields."""

    probabilities: Tensor  # [B, K]
    match_scores: Tensor  # [B, K]
    presence: Tensor  # [B]


def answer(scores: Tensor, judged: Judgements, batch: Batch) -> Answers:
    """Answer each phrase as a whole, from Eq. 15's [B, K] scores."""
    own, choice = batch.own_photo, (scores / TEMPERATURE).softmax(1)
    boxes_xyxy, counts = batch.scenes.boxes_xyxy[own], judged.counts.argmax(1, keepdim=True)
    is_target = judged.holds_within(own).sigmoid() * judged.is_real[own]
    presence = _leniently(_evidence((scores.softmax(1) * is_target).sum(1, keepdim=True), judged, batch))
    # "Every dog" gives no number to go by, so each box must be likely on its own.
    presence = torch.where(counts == ALL, is_target.amax(1, keepdim=True), presence)
    every = _distinct(is_target * (is_target > 0.5), boxes_xyxy)
    # "Two zebras on the left" are the two that are most readily chosen, among those of which it may be true.
    is_counted = _places(choice * (is_target > EVEN_EVIDENCE), boxes_xyxy) < counts
    counted = torch.minimum(presence, _leniently(is_target)) * is_counted
    probabilities = presence * choice
    one = torch.zeros_like(choice).scatter(1, scores.argmax(1, keepdim=True), probabilities.amax(1, keepdim=True))
    several = torch.where(counts == ALL, every, counted)
    match_scores = torch.where((counts != 1) & several.any(1, keepdim=True), several, one) * (presence > 0.5)
    return Answers(_with_best_among(probabilities, match_scores), match_scores, presence[:, 0])


def with_parts(
    whole: Answers, joints: Tensor, tokens: Tensor, boxes_xyxy: Tensor, answer_to: Callable[[Tensor, Tensor], Answers]
) -> Answers:
    """Answer "the cup and the left cat" as two phrases, wherever the [B, L] `joints` divide these [B, L] tokens.

    `answer_to` is given the phrase that each part comes from, and the parts' tokens.
    """
    is_word = tokens != PADDING
    is_joint = (joints > LEAST_JOINT) & _shifted(is_word, 1) & _shifted(is_word, -1)
    is_joint = is_joint & ~_shifted(is_joint, 1)  # no part is empty
    is_divided, starts = is_joint.any(1, keepdim=True), is_word & ~_shifted(is_word & ~is_joint, 1)
    if not torch.compiler.is_exporting():  # A graph cannot stop here, so it answers an undivided phrase twice.
        if not is_divided.any():
            return whole
        starts &= is_divided
    owners, firsts = starts.nonzero().unbind(1)
    parts = answer_to(owners, _until_padding(tokens.masked_fill(is_joint, PADDING)[owners], firsts))
    rows = owners[:, None].expand_as(parts.match_scores)
    of_parts = torch.zeros_like(whole.match_scores).scatter_reduce(0, rows, parts.match_scores, "amax")
    match_scores = _distinct(of_parts, boxes_xyxy).where(is_divided, whole.match_scores)
    presence = torch.zeros_like(whole.presence).scatter_reduce(0, owners, parts.presence, "amax")
    presence = presence.where(is_divided[:, 0], whole.presence)
    return Answers(_with_best_among(whole.probabilities, match_scores), match_scores, presence)


def _until_padding(tokens: Tensor, firsts: Tensor) -> Tensor:
    """Keep each row of [B, L] tokens from its place in `firsts` to the next padding, moved to the left."""
    length = tokens.shape[1]
    moved = pad(tokens, (0, length), value=PADDING).gather(1, firsts[:, None] + torch.arange(length).to(firsts))
    return moved.masked_fill((moved == PADDING).cumsum(1) > 0, PADDING)


def _shifted(mask: Tensor, places: int) -> Tensor:
    """Move a [B, L] mask to the right, or for negative `places` to the left, and fill it with false."""
    return pad(mask, (places, -places))


def _evidence(for_choice: Tensor, judged: Judgements, batch: Batch) -> Tensor:
    """Weigh [B, 1] how true each phrase is of what it would choose, by what the detector can say of its nouns."""
    is_known = judged.subjects.softmax(1)[:, 1:].amax(1, keepdim=True)
    is_seen = judged.landmarks.new_zeros(len(judged.keys), judged.landmarks.shape[1])
    is_seen = is_seen.scatter_reduce(1, 1 + batch.scenes.classes, (judged.is_real / GLIMPSED).clamp(max=1), "amax")
    is_seen[:, 0] = 1
    has_landmark = (judged.landmarks.softmax(1) * is_seen[batch.own_photo]).sum(1, keepdim=True)
    evidence = for_choice + (1 - is_known) / 2 * (UNKNOWN_EVIDENCE - for_choice)
    return evidence * has_landmark.clamp(min=LANDMARK_MISSED) ** LANDMARK_POWER


def _leniently(evidence: Tensor) -> Tensor:
    """Turn evidence into the probability that a phrase fits."""
    return (STEEPNESS * (evidence.logit(1e-6) - math.log(EVEN_EVIDENCE / (1 - EVEN_EVIDENCE)))).sigmoid()


def _is_ahead(scores: Tensor) -> Tensor:
    """Tell [B, K, K] whether anchor j comes before anchor i, by [B, K] scores. Ties go to the first."""
    places = scores.argsort(dim=1, descending=True, stable=True).argsort(1)
    return places[:, None] < places[:, :, None]


def _distinct(scores: Tensor, boxes_xyxy: Tensor) -> Tensor:
    """Set to 0 the [B, K] scores of boxes that a better one repeats."""
    is_repeat = _is_ahead(scores) & (iou(boxes_xyxy[:, :, None], boxes_xyxy[:, None]) > SAME_THING)
    return scores * ~is_repeat.any(2)


def _places(scores: Tensor, boxes_xyxy: Tensor) -> Tensor:
    """Rank [B, K] the distinct boxes that have a score, from 0. The others get infinity."""
    scores = _distinct(scores, boxes_xyxy)
    return torch.where(scores > 0, _is_ahead(scores).sum(2), torch.inf)


def _with_best_among(probabilities: Tensor, match_scores: Tensor) -> Tensor:
    """Raise the best guess's probability to its match score, as any one of several targets is right."""
    best = probabilities.argmax(1, keepdim=True)
    return probabilities.scatter_reduce(1, best, match_scores.gather(1, best), "amax")
