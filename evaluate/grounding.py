"""A trained head's choice of box for cached phrases."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch

from arca.cache import Cache
from arca.cache.tables import Expressions
from arca.extract.devices import fast_precision
from arca.train.data import Examples, in_batches, load_examples
from arca.train.model import Arca
from arca.train.model.inference import anchor_scores
from arca.train.runs import Run

BATCH = 128


class Predictions(NamedTuple):
    boxes_xyxy: np.ndarray  # [B, 4]
    scores: np.ndarray  # [B] the chosen anchor's share of a softmax over Eq. 15's scores


def examples_for(run: Run, cache: Cache, rows: Expressions, device: torch.device) -> Examples:
    return load_examples(cache, rows, run.record.features.experts, run.record.vocabulary, device)


@torch.inference_mode()
def ground(model: Arca, examples: Examples, *, exact: bool = True) -> Predictions:
    """Exact means float32, whose rounding is too fine to tip a close call as bfloat16's can."""
    order = np.argsort(examples.photos, kind="stable")  # so that a photo's phrases share one encoding of it
    boxes_xyxy, scores = [], []
    with nullcontext() if exact else fast_precision(examples.device):
        for batch in map(examples.batch, in_batches(order, BATCH)):
            own = model(batch).photos(batch.own_photo).photo_by_photo()
            score, anchor = anchor_scores(own, model.recipe).softmax(1).max(1)
            boxes_xyxy.append(batch.scenes.boxes_xyxy[batch.own_photo, anchor])
            scores.append(score)
    return Predictions(*(torch.cat(parts).cpu().numpy()[np.argsort(order)] for parts in (boxes_xyxy, scores)))
