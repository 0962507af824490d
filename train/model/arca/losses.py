"""ARCA's four losses, Eq. 7 and 9 to 12, and ours for phrases whose anchor is known."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from arca.train.model.arca.batches import Batch
from arca.train.model.arca.inference import fused_scores, relation_similarity
from arca.train.model.arca.match_losses import match_losses
from arca.train.model.arca.similarities import Encoding
from arca.train.recipes import ArcaRecipe

if TYPE_CHECKING:
    from arca.train.model.arca.head import Arca

NEGATIVES_PER_PHOTO = 2


def arca_losses(model: Arca, encoding: Encoding, batch: Batch) -> dict[str, Tensor]:
    """Compute the weighted terms whose sum is the loss. With the paper's recipe, that sum is Eq. 12."""
    recipe, given = model.recipe, len(batch.own_photo)
    terms = _of_given_phrases(encoding, batch, recipe)
    if batch.made_fits is not None:
        scores = fused_scores(encoding.phrases(slice(given, None)).photo_by_photo(), recipe)
        terms["made"] = recipe.known_anchor_weight * nn.functional.cross_entropy(scores, batch.made_fits)
    if encoding.judgements:
        terms |= {name: recipe.match_weight * term for name, term in match_losses(encoding.judgements, batch).items()}
    if model.enhancer and recipe.diversity_weight:
        terms["diversity"] = recipe.diversity_weight * diversity(model.enhancer.prototypes)
    for name, term in (model.extension.losses(encoding, batch) if model.extension else {}).items():
        terms[name] = terms.get(name, 0) + term
    return terms


def _of_given_phrases(encoding: Encoding, batch: Batch, recipe: ArcaRecipe) -> dict[str, Tensor]:
    contrast = {"best": contrast_best, "bag": contrast_bags, "within_photo": contrast_within_photo}[recipe.contrast]
    rows = slice(len(batch.own_photo)) if batch.with_target is None else batch.with_target
    own_photo = batch.own_photo[rows]
    if not len(own_photo):
        return {}
    across = encoding.phrases(rows).across()
    if recipe.joint_contrast:
        terms = {"contrast": contrast(fused_scores(across, recipe), own_photo)}
    else:
        terms = {"attribute": contrast(across.attribute, own_photo)}  # Eq. 9
        if across.relation is not None:
            terms["relation"] = contrast(across.relation.flatten(2), own_photo)  # Eq. 10
    own = across.within(own_photo)
    if own.relation is not None and recipe.consistency_weight:
        agreement = consistency(own.attribute, relation_similarity(own.relation), recipe.consistency_top_k)
        terms["consistency"] = recipe.consistency_weight * agreement
    if batch.right_anchors is not None:
        terms["box"] = recipe.known_anchor_weight * supervision(fused_scores(own, recipe), batch.right_anchors[rows])
    return terms


def supervision(scores: Tensor, is_right: Tensor) -> Tensor:
    """Cross-entropy on [B, K] scores, where any right anchor will do. A row that has none costs nothing."""
    accepted = is_right | ~is_right.any(1, keepdim=True)
    return -scores.log_softmax(1).masked_fill(~accepted, -torch.inf).logsumexp(1).mean()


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
    """InfoNCE between whole photos, as bags of candidates, so that an early wrong guess is not locked in."""
    return nn.functional.cross_entropy(scores.logsumexp(2), own_photo)


def diversity(prototypes: Tensor) -> Tensor:
    """Eq. 7: how far the [N, D] prototypes are from orthogonal."""
    basis = nn.functional.normalize(prototypes, dim=1)
    with torch.autocast(basis.device.type, enabled=False):  # bfloat16 cannot tell 1.002 from 1
        return (basis @ basis.T - torch.eye(len(basis), device=basis.device)).square().sum()


def consistency(by_attribute: Tensor, by_relation: Tensor, top_k: int) -> Tensor:
    """Eq. 11 on [B, K] scores: the relations should put their mass on the anchors that fit the subject best."""
    best_for_subject = by_attribute.topk(min(top_k, by_attribute.shape[1])).indices
    return -by_relation.log_softmax(1).gather(1, best_for_subject).logsumexp(1).mean()
