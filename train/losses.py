"""ARCA's four losses, Eq. 7 and 9 to 12."""

import torch
from torch import Tensor, nn

from arca.train.model import Arca, Similarities
from arca.train.model.inference import relation_similarity

NEGATIVES_PER_PHOTO = 2


def arca_losses(model: Arca, similarities: Similarities, own_photo: Tensor) -> dict[str, Tensor]:
    """The weighted terms of Eq. 12, whose sum is the loss."""
    recipe = model.recipe
    contrast = {"best": contrast_best, "bag": contrast_bags, "within_photo": contrast_within_photo}[recipe.contrast]
    terms = {"attribute": contrast(similarities.attribute, own_photo)}  # Eq. 9
    if (pairs := similarities.relation) is not None:
        candidates = pairs.flatten(2) if recipe.relation_loss_on == "pairs" else relation_similarity(pairs)
        terms["relation"] = contrast(candidates, own_photo)  # Eq. 10
    if model.enhancer and recipe.diversity_weight:
        terms["diversity"] = recipe.diversity_weight * diversity(model.enhancer.prototypes)
    own = similarities.within(own_photo)
    if own.relation is not None and recipe.consistency_weight:
        agreement = consistency(own.attribute, relation_similarity(own.relation), recipe.consistency_top_k)
        terms["consistency"] = recipe.consistency_weight * agreement
    return terms


def contrast_best(scores: Tensor, own_photo: Tensor) -> Tensor:
    """InfoNCE on [B, P, candidates]: the own photo's best candidate against the best two of each other photo."""
    best = scores.topk(NEGATIVES_PER_PHOTO).values
    is_own = own_photo[:, None] == torch.arange(scores.shape[1], device=scores.device)
    runners_up = best[..., 1:].masked_fill(is_own[..., None], -torch.inf)
    return nn.functional.cross_entropy(torch.cat([best[..., 0], runners_up.flatten(1)], 1), own_photo)


def contrast_within_photo(scores: Tensor, own_photo: Tensor) -> Tensor:
    """InfoNCE as printed, against the same photo's other candidates. It can only sharpen the model's own guess."""
    own = scores[torch.arange(len(scores), device=scores.device), own_photo]
    return nn.functional.cross_entropy(own, own.argmax(1))


def contrast_bags(scores: Tensor, own_photo: Tensor) -> Tensor:
    """All of the own photo's candidates against all of the batch's, so that an early wrong guess is not locked in."""
    return nn.functional.cross_entropy(scores.logsumexp(2), own_photo)


def diversity(prototypes: Tensor) -> Tensor:
    """Eq. 7: how far the [N, D] prototypes are from orthogonal."""
    basis = nn.functional.normalize(prototypes, dim=1)
    return (basis @ basis.T - torch.eye(len(basis), device=basis.device)).square().sum()


def consistency(by_attribute: Tensor, by_relation: Tensor, top_k: int) -> Tensor:
    """Eq. 11 on [B, K] scores: the relations should put their mass on the anchors that fit the subject best."""
    best_for_subject = by_attribute.topk(min(top_k, by_attribute.shape[1])).indices
    return -by_relation.log_softmax(1).gather(1, best_for_subject).logsumexp(1).mean()
