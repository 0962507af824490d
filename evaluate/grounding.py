"""A trained head's choice of box for cached phrases."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from arca.cache import Cache
from arca.cache.tables import Expressions
from arca.extract.devices import fast_precision
from arca.train.data import Examples, in_batches, load_examples
from arca.train.model import Arca
from arca.train.model.inference import anchor_scores
from arca.train.runs import Run

BATCH = 128
UNRELATED = -1


class Predictions(NamedTuple):
    boxes_xyxy: np.ndarray  # [B, 4] of the likeliest anchor
    chances: np.ndarray  # [B, K] a softmax over Eq. 15's scores
    related: np.ndarray  # [B] the other anchor of the likeliest one's strongest pair; UNRELATED without pairs

    @property
    def anchors(self) -> np.ndarray:
        return self.chances.argmax(1)

    @property
    def scores(self) -> np.ndarray:
        return self.chances.max(1).astype(float).round(4)


def examples_for(run: Run, cache: Cache, rows: Expressions, device: torch.device) -> Examples:
    return load_examples(cache, rows, run.record.features.experts, run.record.vocabulary, device)


@torch.inference_mode()
def ground(model: Arca, examples: Examples, *, exact: bool = True) -> Predictions:
    """Exact means float32, whose rounding is too fine to tip a close call as bfloat16's can."""
    order = np.argsort(examples.photos, kind="stable")  # so that a photo's phrases share one encoding of it
    parts = []
    with nullcontext() if exact else fast_precision(examples.device):
        for batch in map(examples.batch, in_batches(order, BATCH)):
            own = model(batch).photos(batch.own_photo).photo_by_photo()
            chances = anchor_scores(own, model.recipe).softmax(1)
            chosen = chances.argmax(1)
            parts.append((batch.scenes.boxes_xyxy[batch.own_photo, chosen], chances, _partners(own.relation, chosen)))
    return Predictions(*(torch.cat(column).cpu().numpy()[np.argsort(order)] for column in zip(*parts, strict=True)))


def _partners(pairs: Tensor | None, anchors: Tensor) -> Tensor:
    if pairs is None:
        return torch.full_like(anchors, UNRELATED)
    rows = torch.arange(len(anchors), device=anchors.device)
    either_way = torch.logaddexp(pairs[rows, anchors], pairs[rows, :, anchors])
    return either_way.scatter(1, anchors[:, None], -torch.inf).argmax(1)
