"""A score that needs no box: how well phrases retrieve their own photo."""

import math

import numpy as np
import torch

from arca.train.data.examples import in_batches
from arca.train.model.arca.batches import AnchorExamples
from arca.train.model.arca.head import Arca
from arca.train.model.arca.inference import fused_scores

GALLERY = 32  # photos at most, so that the cost grows only linearly
BATCH = 128


@torch.inference_mode()
def retrieval_score(model: Arca, examples: AnchorExamples) -> float:
    """The mean reciprocal rank of each phrase's own photo in its gallery, in percent."""
    galleries = math.ceil(len(examples.photo_ids) / GALLERY)
    reciprocals = []
    for gallery in range(galleries):
        batch = examples.batch(examples.draw(np.flatnonzero(examples.photos % galleries == gallery)))
        encoding = model(batch)
        for rows in in_batches(np.arange(len(batch.own_photo)), BATCH):
            some = slice(rows[0], rows[-1] + 1)
            scores = fused_scores(encoding.phrases(some).across(), model.recipe).logsumexp(2)
            own = scores.gather(1, batch.own_photo[some, None])
            reciprocals.append(1 / (scores >= own).sum(1))
    return round(100 * torch.cat(reciprocals).mean().item(), 2)
