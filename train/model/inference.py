"""Grounding inference, Eq. 13 to 15."""

import torch
from torch import Tensor

from arca.train.model.arca import Similarities
from arca.train.recipes import Recipe


def relation_similarity(pairs: Tensor) -> Tensor:
    """Eq. 13: Sim^rel [..., K] from r_ijᵀ s [..., K, K]."""
    return (pairs.logsumexp(-1) + pairs.logsumexp(-2)) / 2


def anchor_scores(own: Similarities, recipe: Recipe) -> Tensor:
    """Score [B, K] of each anchor in the phrase's own photo; -inf for those that the relations filter out."""
    by_attribute = own.attribute  # Eq. 14
    if own.relation is None:
        return by_attribute
    by_relation = relation_similarity(own.relation)
    fused = recipe.relation_share * by_relation + (1 - recipe.relation_share) * by_attribute  # Eq. 15
    kept = by_relation.topk(min(recipe.inference_top_k, by_relation.shape[1])).indices
    return torch.full_like(fused, -torch.inf).scatter(1, kept, fused.gather(1, kept))
