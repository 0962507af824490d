"""Ours: the losses that teach the matcher. They need no label, as it is known where a made phrase is true."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from arca.train.made_phrases.claims import NOTHING
from arca.train.model.arca.batches import Batch, MatchTargets
from arca.train.model.arca.matcher import Judgements

OTHER_PHOTOS = 3.0  # together, they count this many times as much as a made phrase's own
COUNT_WEIGHT, JOINT_WEIGHT = 2.0, 3.0


def match_losses(judged: Judgements, batch: Batch) -> dict[str, Tensor]:
    """Compute the terms for what each phrase is true of, and for how it is to be read."""
    targets, given, holds = batch.made_matches, len(batch.own_photo), judged.holds()
    assert targets
    terms = {
        "holds": _of_made_phrases(holds[given:], judged.is_real, targets),
        "reading": _reading(judged, batch.phrases.mask, targets, slice(given, None)),
    }
    if given:
        terms["presence"] = _of_given_phrases(holds[:given], judged.subjects[:given], judged.is_real, batch)
    return terms


def _of_made_phrases(holds: Tensor, is_real: Tensor, targets: MatchTargets) -> Tensor:
    """Compare [made, P, K] logits with the truth. A phrase for two things is left out: its parts are judged apart."""
    made, photos, _ = holds.shape
    errors = binary_cross_entropy_with_logits(holds, targets.holds, is_real, reduction="none").sum(2)
    weights = _photo_weights(photos, OTHER_PHOTOS, holds.device).repeat_interleave(made // photos, 0)
    return ((errors * weights).sum(1) * (targets.joints == NOTHING)).mean()


def _of_given_phrases(holds: Tensor, subjects: Tensor, is_real: Tensor, batch: Batch) -> Tensor:
    """Teach the user's words: a given phrase is true of something in its own photo, and seldom in another.

    But one that is said of many photos, such as "the platelet", is likely true wherever its class is.
    """
    assert batch.commonness is not None
    presence = (holds + is_real.log()).amax(2)
    is_present = torch.eye(holds.shape[1], device=holds.device)[batch.own_photo]
    if batch.with_target is not None:
        is_present = torch.zeros_like(is_present).index_copy(0, batch.with_target, is_present[batch.with_target])
    weights = _photo_weights(holds.shape[1], 1, holds.device)[batch.own_photo]
    is_asked_for = subjects.argmax(1)[:, None, None] == 1 + batch.scenes.classes
    is_other = batch.own_photo[:, None] != torch.arange(holds.shape[1], device=holds.device)
    weights = weights * (1 - is_other * batch.commonness[:, None] * (is_asked_for * is_real).amax(2))
    return binary_cross_entropy_with_logits(presence, is_present, weights, reduction="none").sum(1).mean()


def _reading(judged: Judgements, mask: Tensor, targets: MatchTargets, made: slice) -> Tensor:
    """Compare the classes that made phrases name, their counts and their joints with the truth."""
    of_one_part = (
        cross_entropy(judged.subjects[made], 1 + targets.classes, reduction="none")
        + cross_entropy(judged.landmarks[made], 1 + targets.landmark_classes, reduction="none")
        + COUNT_WEIGHT * cross_entropy(judged.counts[made], targets.counts, reduction="none")
    )
    is_joint = (torch.arange(mask.shape[1], device=mask.device) == targets.joints[:, None]).float()
    of_joints = binary_cross_entropy_with_logits(judged.joints[made], is_joint, mask[made], reduction="none").sum(1)
    return (of_one_part * (targets.joints == NOTHING) + JOINT_WEIGHT * of_joints).mean()


def _photo_weights(photos: int, of_others: float, device: torch.device) -> Tensor:
    """Weigh [P, P] a phrase's own photo by 1, and share `of_others` among the rest."""
    return torch.full((photos, photos), of_others / max(photos - 1, 1), device=device).fill_diagonal_(1)
