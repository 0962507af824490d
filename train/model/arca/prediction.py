"""ARCA's answers: each phrase's anchors in order, and how well phrases retrieve their photo."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from arca.cache.tables import NO_CLASS
from arca.train.data.examples import in_batches
from arca.train.model.arca.batches import AnchorExamples, Batch
from arca.train.model.arca.inference import anchor_ranking, anchor_scores, fused_scores
from arca.train.model.arca.matches import Answers
from arca.train.model.arca.similarities import Encoding, Similarities
from arca.train.model.interface import Predictions
from arca.train.recipes import ArcaRecipe

UNRELATED = -1
GALLERY = 32  # photos at most, so that the cost of retrieval grows only linearly


@dataclass(frozen=True)
class RankedAnchors(Predictions):
    """The candidates are a photo's anchors, in the order of Eq. 15's scores."""

    classes: np.ndarray  # [B, K]
    partners: np.ndarray  # [B] the other candidate of the best one's strongest pair; UNRELATED without pairs

    @classmethod
    def of(cls, columns: dict[str, np.ndarray]) -> Self:
        """Make the table from what `rank_anchors` gave. Without a matcher's answers, the best guess is the match."""
        return cls(**columns) if "presence" in columns else cls.of_best_guesses(**columns)

    @property
    def best_classes(self) -> np.ndarray:
        return self.classes[:, 0]

    def class_names(self, row: int, names: Sequence[str]) -> list[str | None]:
        return [names[each] if names and each != NO_CLASS else None for each in self.classes[row].tolist()]

    def partner(self, row: int) -> int | None:
        return None if self.partners[row] == UNRELATED else int(self.partners[row])


def rank_anchors(own: Similarities, batch: Batch, recipe: ArcaRecipe, answers: Answers | None) -> dict[str, Tensor]:
    """Order the [B, K] anchors of each phrase's own photo, as the columns of `RankedAnchors`."""
    scores = anchor_scores(own, recipe)
    ranking = anchor_ranking(scores, fused_scores(own, recipe))
    in_order = batch.own_photo[:, None], ranking
    columns = {
        "candidates_xyxy": batch.scenes.boxes_xyxy[in_order],
        "probabilities": (answers.probabilities if answers else scores.softmax(1)).gather(1, ranking),
        "classes": batch.scenes.classes[in_order],
        "partners": _partners(own.relation, ranking),
    }
    if not answers:
        return columns
    return columns | {"match_scores": answers.match_scores.gather(1, ranking), "presence": answers.presence}


def _partners(pairs: Tensor | None, ranking: Tensor) -> Tensor:
    best = ranking[:, 0]
    if pairs is None:
        return torch.full_like(best, UNRELATED)
    rows = torch.arange(best.shape[0], device=best.device)
    either_way = torch.logaddexp(pairs[rows, best], pairs[rows, :, best])
    partners = either_way.scatter(1, best[:, None], -torch.inf).argmax(1, keepdim=True)
    return ranking.argsort(1).gather(1, partners)[:, 0]


@torch.inference_mode()
def retrieval_score(encode: Callable[[Batch], Encoding], examples: AnchorExamples, recipe: ArcaRecipe) -> float:
    """The mean reciprocal rank of each phrase's own photo in its gallery, in percent. It needs no box."""
    galleries = math.ceil(len(examples.photo_ids) / GALLERY)
    reciprocals = []
    for gallery in range(galleries):
        batch = examples.batch(examples.sample(np.flatnonzero(examples.photos % galleries == gallery)))
        encoding = encode(batch)
        for rows in in_batches(np.arange(len(batch.own_photo)), examples.rows_at_once):
            some = slice(rows[0], rows[-1] + 1)
            scores = fused_scores(encoding.phrases(some).across(), recipe).logsumexp(2)
            own = scores.gather(1, batch.own_photo[some, None])
            reciprocals.append(1 / (scores >= own).sum(1))
    return round(100 * torch.cat(reciprocals).mean().item(), 2)
