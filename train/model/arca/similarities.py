"""A batch as the head sees it, and the similarities between its phrases and its photos."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from arca.extract.runtime.ranks import Ranks
from arca.train.gradients import gather
from arca.train.model.arca.batches import Batch
from arca.train.model.arca.matcher import Judgements
from arca.train.model.arca.relations import Relations


class Similarities(NamedTuple):
    """How well phrases match anchors and pairs of anchors. These are divided by τ, and include any prior."""

    attribute: Tensor  # [..., K] âᵀ s_c
    relation: Tensor | None  # [..., K, K] r_ijᵀ s; None without a relation encoder

    def within(self, own_photo: Tensor) -> Self:
        """Select each of [B] phrases' similarities with its own photo, from those with all P."""
        own = torch.arange(len(own_photo), device=own_photo.device), own_photo
        return type(self)(self.attribute[own], None if self.relation is None else self.relation[own])


class Encoding(NamedTuple):
    """The vectors that the head makes of a batch's B phrases and P photos."""

    sentences: Tensor  # [B, D] s / τ, which relations are matched with
    subjects: Tensor  # [B, D] what anchors are matched with, over τ
    anchors: Tensor  # [P, K, D] â
    relations: Relations | None
    log_prior: Tensor | None  # [P, K]
    judgements: Judgements | None = None  # of the whole batch, whatever `phrases` and `photos` select

    def phrases(self, rows: slice | Tensor) -> Self:
        return self._replace(sentences=self.sentences[rows], subjects=self.subjects[rows])

    def photos(self, rows: Tensor) -> Self:
        relations = self.relations.take(rows) if self.relations else None
        log_prior = None if self.log_prior is None else self.log_prior[rows]
        return self._replace(anchors=self.anchors[rows], relations=relations, log_prior=log_prior)

    def gathered(self, ranks: Ranks, whole: Batch) -> Self:
        """Join all ranks' encodings, so that a phrase's negatives come from the whole batch."""
        phrases, photos = len(whole.phrases.mask), len(whole.scenes.sizes)
        judgements = self.judgements.gathered(ranks, whole) if self.judgements else None
        sentences, subjects = (gather(ranks, each, phrases) for each in (self.sentences, self.subjects))
        relations = self.relations
        if relations:
            hidden, strength = gather(ranks, relations.hidden, photos), gather(ranks, relations.strength, photos)
            relations = Relations(hidden, strength, relations.output)
        log_prior = None if self.log_prior is None else gather(ranks, self.log_prior, photos)
        return type(self)(sentences, subjects, gather(ranks, self.anchors, photos), relations, log_prior, judgements)

    def across(self) -> Similarities:
        """Compute the similarities [B, P, ...] of every phrase with every photo."""
        attribute = torch.einsum("bd,pkd->bpk", self.subjects, self.anchors)  # Eq. 14
        return _with_prior(attribute, self.relations.dot(self.sentences) if self.relations else None, self.log_prior)

    def within(self, own_photo: Tensor) -> Similarities:
        """Compute the similarities [B, ...] of each phrase with the photo that `own_photo` names."""
        return self.photos(own_photo).photo_by_photo()

    def photo_by_photo(self) -> Similarities:
        """Compute the similarities [B, ...] of phrases with their own photo. Each photo has as many, in order."""
        photos = self.anchors.shape[0]
        sentences, subjects = (each.unflatten(0, (photos, -1)) for each in (self.sentences, self.subjects))
        relation = self.relations.dot_own(sentences).flatten(0, 1) if self.relations else None
        log_prior = None if self.log_prior is None else self.log_prior.repeat_interleave(subjects.shape[1], 0)
        attribute = (subjects @ self.anchors.mT).flatten(0, 1)  # Eq. 14
        return _with_prior(attribute, relation, log_prior)


def _with_prior(attribute: Tensor, relation: Tensor | None, log_prior: Tensor | None) -> Similarities:
    """Add the prior. A pair is as likely as both of its anchors, so Eq. 13 and 15 count an anchor's own once."""
    if log_prior is None:
        return Similarities(attribute.float(), relation)
    of_pairs = log_prior[..., :, None] + log_prior[..., None, :]
    return Similarities(attribute + log_prior, None if relation is None else relation + of_pairs)
