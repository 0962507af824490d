"""A batch as the head sees it, and the similarities between its phrases and its photos."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from arca.extract.runtime.ranks import Ranks
from arca.train.gradients import gather
from arca.train.model.arca.relations import Relations


class Similarities(NamedTuple):
    """Already divided by τ, and with the prior, if any, added."""

    attribute: Tensor  # [..., K] âᵀ s_c
    relation: Tensor | None  # [..., K, K] r_ijᵀ s; None without a relation encoder

    def within(self, own_photo: Tensor) -> Self:
        """From those of [B] phrases with all P photos, each phrase's with its own."""
        own = torch.arange(len(own_photo), device=own_photo.device), own_photo
        return type(self)(self.attribute[own], None if self.relation is None else self.relation[own])


class Encoding(NamedTuple):
    sentences: Tensor  # [B, D] s / τ, which relations are matched with
    subjects: Tensor  # [B, D] what anchors are matched with, over τ
    anchors: Tensor  # [P, K, D] â
    relations: Relations | None
    log_prior: Tensor | None  # [P, K]

    def phrases(self, rows: slice) -> Self:
        return self._replace(sentences=self.sentences[rows], subjects=self.subjects[rows])

    def photos(self, rows: Tensor) -> Self:
        relations = self.relations.take(rows) if self.relations else None
        log_prior = None if self.log_prior is None else self.log_prior[rows]
        return self._replace(anchors=self.anchors[rows], relations=relations, log_prior=log_prior)

    def gathered(self, ranks: Ranks, phrases: int, photos: int) -> Self:
        """That of the whole batch, so that a phrase's negatives come from all ranks."""
        sentences, subjects = (gather(ranks, each, phrases) for each in (self.sentences, self.subjects))
        relations = self.relations
        if relations:
            hidden, strength = gather(ranks, relations.hidden, photos), gather(ranks, relations.strength, photos)
            relations = Relations(hidden, strength, relations.output)
        log_prior = None if self.log_prior is None else gather(ranks, self.log_prior, photos)
        return type(self)(sentences, subjects, gather(ranks, self.anchors, photos), relations, log_prior)

    def across(self) -> Similarities:
        """[B, P, ...]: of every phrase with every photo."""
        attribute = torch.einsum("bd,pkd->bpk", self.subjects, self.anchors)
        return _with_prior(attribute, self.relations.dot(self.sentences) if self.relations else None, self.log_prior)

    def photo_by_photo(self) -> Similarities:
        """[B, ...]: of phrases that stand in the order of their photos, as many for each, with their own."""
        sentences, subjects = (each.unflatten(0, (len(self.anchors), -1)) for each in (self.sentences, self.subjects))
        relation = self.relations.dot_own(sentences).flatten(0, 1) if self.relations else None
        log_prior = None if self.log_prior is None else self.log_prior.repeat_interleave(subjects.shape[1], 0)
        return _with_prior((subjects @ self.anchors.mT).flatten(0, 1), relation, log_prior)


def _with_prior(attribute: Tensor, relation: Tensor | None, log_prior: Tensor | None) -> Similarities:
    """A pair is as likely as both of its anchors. Eq. 13 and 15 then count an anchor's own prior once."""
    if log_prior is None:
        return Similarities(attribute.float(), relation)
    of_pairs = log_prior[..., :, None] + log_prior[..., None, :]
    return Similarities(attribute + log_prior, None if relation is None else relation + of_pairs)
