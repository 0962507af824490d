"""Grounding inference, Eq. 13 to 15."""

import torch
from torch import Tensor

from arca.train.model.arca.similarities import Similarities
from arca.train.recipes import ArcaRecipe


def relation_similarity(pairs: Tensor) -> Tensor:
    """Eq. 13: compute Sim^rel [..., K] from the pairs' similarities r_ijᵀ s [..., K, K]."""
    return (pairs.logsumexp(-1) + pairs.logsumexp(-2)) / 2


def fused_scores(similarities: Similarities, recipe: ArcaRecipe) -> Tensor:
    """Eq. 14 and 15: score [..., K] anchors by α Sim^rel + β Sim^attr, where β = 1 - α."""
    by_attribute = similarities.attribute  # Eq. 14, âᵀ s_c, which `Encoding` has computed
    if similarities.relation is None:
        return by_attribute
    alpha = recipe.relation_share
    return torch.lerp(by_attribute, relation_similarity(similarities.relation), alpha)  # Eq. 15


def anchor_scores(own: Similarities, recipe: ArcaRecipe) -> Tensor:
    """Score the [B, K] anchors of each phrase's own photo, with -inf for those that the relations filter out."""
    fused = fused_scores(own, recipe)
    if own.relation is None:
        return fused
    kept = relation_similarity(own.relation).topk(min(recipe.inference_top_k, fused.shape[1])).indices
    return torch.full_like(fused, -torch.inf).scatter(1, kept, fused.gather(1, kept))


def anchor_ranking(filtered_scores: Tensor, all_scores: Tensor) -> Tensor:
    """Rank the anchors [B, K], likeliest first: those that pass the filter, and then the others."""
    by_score = all_scores.argsort(dim=1, descending=True, stable=True)
    is_filtered_out = filtered_scores.isinf().gather(1, by_score)
    return by_score.gather(1, is_filtered_out.int().argsort(dim=1, stable=True))
