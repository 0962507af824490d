"""The models that a cache was made with, as parts of PLAED that train."""

from collections.abc import Sequence
from typing import Self

import torch
from PIL import Image
from torch import Tensor, nn

from arca.cache.settings import FeatureSettings
from arca.extract import experts
from arca.extract.experts.base import in_cells
from arca.extract.runtime.network import Network
from arca.extract.text.language_model import LanguageModel
from arca.train.data.examples import InputWidths
from arca.train.recipes import PlaedRecipe


class Backbones(nn.Module):
    """The experts and the language model, with weights that train."""

    def __init__(self, features: FeatureSettings, recipe: PlaedRecipe, device: torch.device) -> None:
        super().__init__()
        self.recipe, self.experts = recipe, []
        for expert in features.experts:
            part = experts.resnet_of(expert) if expert.family == "detr" and not recipe.detr_encoder else expert
            at_size = part.model_copy(update={"size": recipe.photo_size, "cells": recipe.cells})
            self.experts.append(loaded := experts.REGISTRY.load(at_size, device, trainable=True))
            if isinstance(loaded, Network):
                loaded.lay_out(torch.float32)  # a small update would be lost in bfloat16
        self.visual = nn.ModuleList(expert.model for expert in self.experts)
        self.language = LanguageModel(features.text, device)
        self.requires_grad_(True)

    def forward(self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]) -> tuple[list[Tensor], Tensor]:
        """Compute what a cache would hold: each expert's grid, and the token states."""
        grids = [in_cells(expert.feature_grid(pictures), self.recipe.cells) for expert in self.experts]
        return grids, self.language(phrases)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode. Batch norm keeps its statistics, as a rank's few photos would make poor ones."""
        return super().train(False)

    @torch.no_grad()
    def widths(self) -> InputWidths:
        grids, states = self([Image.new("RGB", (self.recipe.photo_size,) * 2)], [["a"]])
        return InputWidths(states.shape[-1], 0, tuple(grid.shape[-1] for grid in grids))
