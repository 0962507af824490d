"""The whole head: from a batch to the similarities that the losses and inference read."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from arca.train.data import Batch, InputWidths
from arca.train.model.enhancer import AttributeEnhancer
from arca.train.model.relations import RelationEncoder, pair_geometry
from arca.train.model.routing import DynamicRouting
from arca.train.model.text import TextEncoder
from arca.train.recipes import Recipe


class Similarities(NamedTuple):
    """Of every phrase with every photo of a batch, already divided by τ."""

    attribute: Tensor  # [B, P, K] âᵀ s_c
    relation: Tensor | None  # [B, P, K, K] r_ijᵀ s; None without a relation encoder

    def within(self, own_photo: Tensor) -> Self:
        """Of each phrase with its own photo alone: [B, K] and [B, K, K]."""
        own = torch.arange(len(own_photo), device=own_photo.device), own_photo
        return type(self)(self.attribute[own], None if self.relation is None else self.relation[own])


class Arca(nn.Module):
    def __init__(self, recipe: Recipe, widths: InputWidths, vocabulary_size: int = 0) -> None:
        super().__init__()
        self.recipe, self.temperature = recipe, recipe.width**0.5
        self.text = TextEncoder(widths.words, vocabulary_size, recipe)
        self.routing = DynamicRouting(widths.anchors, widths.experts, recipe.width)
        self.enhancer = AttributeEnhancer(recipe.width, recipe.prototypes) if recipe.enhancer else None
        self.relations = RelationEncoder(recipe.width, recipe.geometry_width) if recipe.relation_encoder else None

    def forward(self, batch: Batch) -> Similarities:
        sentence, subject = (vector / self.temperature for vector in self.text(batch.phrases))
        scenes = batch.scenes
        routed = self.routing(scenes.anchors, scenes.experts)
        enhanced = self.enhancer(routed) if self.enhancer else routed
        if self.relations is None:  # flat alignment: the anchors answer for the whole sentence
            return Similarities(_dot(sentence, enhanced), None)
        relations = self.relations(routed, pair_geometry(scenes.boxes_xyxy, scenes.sizes))
        return Similarities(_dot(subject, enhanced), relations.dot(sentence))


def _dot(texts: Tensor, anchors: Tensor) -> Tensor:
    return torch.einsum("bd,pkd->bpk", texts, anchors).float()
