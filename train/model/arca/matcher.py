"""Ours: judging whether a phrase is true of each anchor, and how many things it asks for.

Eq. 15 ranks a photo's anchors against each other, so one of them always wins. These judgements are absolute.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from arca.cache.settings import DetectorSettings
from arca.cache.tables import Anchors
from arca.extract.runtime.ranks import Ranks
from arca.train.gradients import gather
from arca.train.made_phrases.message import MOST_COUNTED
from arca.train.model.arca.batches import Batch, Phrases, SceneFeatures
from arca.train.model.arca.text import lay_out, weighted_sum

KEY_WIDTH = 64
LOOKAHEAD = 4  # the words after an "and" that tell whether it brings a second thing, which the LSTM has not yet read
RARELY = -3.0  # the logit from which "holds" and "joints" start, as few anchors and few words are either
# Small boxes are wrong more often. Below this share of the typical area, their odds fall with it, down to this factor.
SMALL_AREA, LEAST_ODDS = 0.07, 1 / 6


class Judgements(NamedTuple):
    """What the matcher makes of a batch's B phrases and P photos."""

    queries: Tensor  # [B, D]
    subjects: Tensor  # [B, 1 + classes] logits of the class that is asked for. The first is for none
    landmarks: Tensor  # [B, 1 + classes] the same, of a thing that it is related to
    counts: Tensor  # [B, 1 + MOST_COUNTED] logits of `Message.counts`
    joints: Tensor  # [B, L] logits that a word joins the phrases for two things
    keys: Tensor  # [P, K, D]
    is_real: Tensor  # [P, K] the probability that an anchor's box is that of a thing

    def holds(self) -> Tensor:
        """Compute the logits [B, P, K] that each phrase is true of each anchor."""
        return torch.einsum("bd,pkd->bpk", self.queries, self.keys).float() + RARELY

    def holds_within(self, own_photo: Tensor) -> Tensor:
        """Compute the logits [B, K] that each phrase is true of the anchors of its own photo."""
        return torch.einsum("bd,bkd->bk", self.queries, self.keys[own_photo]).float() + RARELY

    def gathered(self, ranks: Ranks, whole: Batch) -> Self:
        """Join all ranks' judgements."""
        (phrases, length), photos = whole.phrases.mask.shape, len(whole.scenes.sizes)
        joints = pad(self.joints, (0, length - self.joints.shape[1]))
        of_phrases = self.queries, self.subjects, self.landmarks, self.counts, joints
        of_photos = self.keys, self.is_real
        return type(self)(
            *(gather(ranks, each, phrases) for each in of_phrases), *(gather(ranks, each, photos) for each in of_photos)
        )


class Matcher(nn.Module):
    """Reads the text encoder's states and the anchors a second time."""

    typical_objectness: Tensor
    typical_area: Tensor

    def __init__(self, width: int, detector: DetectorSettings) -> None:
        super().__init__()
        classes, self.even_logit = len(detector.classes), -math.log(1 / detector.EVEN_OBJECTNESS - 1)
        # Each word gets three weights, for the subject, the landmark and the count, and a vote on each joint near it.
        self.of_words = nn.Linear(width, 3 + 1 + LOOKAHEAD)
        self.query = nn.Linear(2 * width, KEY_WIDTH)
        self.name = nn.Linear(width, 1 + classes)
        self.count = nn.Linear(width, 1 + MOST_COUNTED)
        self.key = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, KEY_WIDTH))
        self.class_keys = nn.Embedding(1 + classes, KEY_WIDTH)
        nn.init.normal_(self.class_keys.weight, std=0.5)
        self.register_buffer("typical_objectness", torch.tensor(1.0))
        self.register_buffer("typical_area", torch.tensor(1.0))

    def measure(self, detections: Anchors, photo_sizes: np.ndarray) -> None:
        """Note what a photo's best anchor is typically like, since detectors and their things differ in scale."""
        objectness = detections.objectness.max(1).astype(np.float32)
        typical = np.quantile(objectness, 0.95)  # not the median, as most photos may show none of the things
        sides = (detections.boxes_xyxy[:, 0, 2:] - detections.boxes_xyxy[:, 0, :2]) / photo_sizes
        self.typical_objectness.fill_(max(float(typical), 1e-6))
        self.typical_area.fill_(float(np.median(sides.prod(1)[objectness >= typical / 2])))

    def forward(
        self, states: Tensor, sentences: Tensor, phrases: Phrases, anchors: Tensor, scenes: SceneFeatures
    ) -> Judgements:
        """Judge from the tokens' states z [T, D], the sentences s [B, D] and the anchors â [P, K, D]."""
        mask, length = phrases.mask[:, None], phrases.mask.shape[1]
        affinities, votes = lay_out(self.of_words(states).float(), phrases.slots, phrases.mask).mT.tensor_split([3], 1)
        weights = affinities.where(mask, -torch.inf).softmax(2)
        subject, landmark, count = (weighted_sum(states, each, phrases.slots) for each in weights.unbind(1))
        votes = pad(votes * mask, (0, LOOKAHEAD))
        # On a joint at t, the word at t + n casts its vote n.
        joints = torch.stack([each[:, n : n + length] for n, each in enumerate(votes.unbind(1))]).sum(0)
        return Judgements(
            queries=self.query(torch.cat([subject, sentences], 1)),
            subjects=self.name(subject).float(),
            landmarks=self.name(landmark).float(),
            counts=self.count(count).float(),
            joints=joints + RARELY,
            keys=(self.key(anchors) + self.class_keys(1 + scenes.classes)) * KEY_WIDTH**-0.25,
            is_real=self._is_real(scenes),
        )

    def _is_real(self, scenes: SceneFeatures) -> Tensor:
        certainty = (scenes.objectness / self.typical_objectness).logit(5e-3)
        areas = ((scenes.boxes_xyxy[..., 2:] - scenes.boxes_xyxy[..., :2]) / scenes.sizes[:, None]).prod(2)
        for_size = (areas / (SMALL_AREA * self.typical_area)).clamp(LEAST_ODDS, 1.0).log()
        return (certainty - self.even_logit + for_size).sigmoid()
