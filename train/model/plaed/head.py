"""The whole model: from a grid and a phrase to a box."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from arca.cache.boxes import fit_into_photo
from arca.extract.runtime.ranks import Ranks
from arca.train.data.examples import InputWidths, Sample
from arca.train.gradients import gather
from arca.train.model.interface import Head, Predictions
from arca.train.model.layers import mlp, projection
from arca.train.model.plaed.batches import GridBatch, GridExamples, PlaedOutput, Targets
from arca.train.model.plaed.boost import SemanticsBoost
from arca.train.model.plaed.decoder import TwoStageDecoder
from arca.train.model.plaed.focus import Focus, agreement, commit
from arca.train.model.plaed.gate import SemanticGate
from arca.train.model.plaed.losses import plaed_losses
from arca.train.optimizer import ParameterGroup
from arca.train.recipes import PlaedRecipe

if TYPE_CHECKING:
    from arca.train.model.plaed.backbones import Backbones


class Plaed(Head):
    """PLAED's head: the gate, the semantics boost, the two-stage decoder and a box regressor."""

    recipe: PlaedRecipe

    def __init__(self, recipe: PlaedRecipe, widths: InputWidths, backbones: Backbones | None = None) -> None:
        super().__init__()
        self.recipe, self.widths, self.backbones, width = recipe, widths, backbones, recipe.width
        self.grids = nn.ModuleList(projection(channels, width) for channels in widths.experts)
        self.states = projection(widths.words, width)
        self.words = projection(widths.words, width) if recipe.word_vectors else None
        self.gate = SemanticGate(width) if recipe.gate else None
        self.boost = SemanticsBoost(recipe) if recipe.boost else None
        self.decoder = TwoStageDecoder(recipe)
        self.focus = Focus(width) if recipe.focus else None
        self.box_head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), mlp(width, width, 4))
        self.confidence_head = None if recipe.focus else mlp(width, width, 1)

    def forward(self, batch: GridBatch) -> PlaedOutput:
        grids, states = self.backbones(batch.pictures, batch.phrases) if self.backbones else (batch.grids, batch.states)
        cells, text = self._cells(grids)[batch.own_photo], self._text(states, batch)
        padding = torch.where(batch.mask, 0.0, -torch.inf)
        if self.gate:
            cells = self.gate(cells, text, padding)
        if self.boost:
            cells = self.boost(cells, text, padding)
        cells, text = self.decoder.first_stage(cells, text, padding)
        focus = cell_boxes_xyxy = bias = None
        if self.focus:
            focus, cell_boxes_xyxy = self.focus(cells, self.decoder.mean_over_words(text, padding)), self._boxes(cells)
            bias = focus if self.training else commit(focus, cell_boxes_xyxy)
        summary = self.decoder.mean_over_words(self.decoder.second_stage(cells, text, bias), padding)
        boxes_xyxy = self._boxes(summary)
        if focus is not None and cell_boxes_xyxy is not None:
            return PlaedOutput(boxes_xyxy, agreement(focus, cell_boxes_xyxy, boxes_xyxy), focus, cell_boxes_xyxy)
        assert self.confidence_head
        return PlaedOutput(boxes_xyxy, self.confidence_head(summary.detach())[:, 0].float().sigmoid(), None, None)

    def losses(self, share: GridBatch, whole: Targets, ranks: Ranks, progress: float) -> dict[str, Tensor]:
        columns: Any = (None if each is None else gather(ranks, each, len(whole.weights)) for each in self(share))
        return plaed_losses(PlaedOutput(*columns), whole, self.recipe, progress)

    def predict(self, examples: GridExamples, sample: Sample) -> Predictions:
        output, sizes = self(examples.batch(sample)), examples.photo_sizes[sample.photos[sample.own_photo]]
        boxes_xyxy = fit_into_photo(output.boxes_xyxy.cpu().numpy() * np.tile(sizes, 2), sizes)
        return Predictions.of_best_guesses(boxes_xyxy[:, None], output.confidence.cpu().numpy()[:, None])

    def parameter_groups(self) -> list[ParameterGroup]:
        own = [each for name, each in self.named_parameters() if not name.startswith("backbones.")]
        groups = [ParameterGroup(own)]
        if self.backbones:
            share = self.recipe.backbone_learning_rate / self.recipe.learning_rate
            groups.append(ParameterGroup(list(self.backbones.parameters()), share))
        return groups

    def _boxes(self, tokens: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, enabled=False):  # bfloat16 would move a box's edge by whole pixels
            centres, sides = self.box_head(tokens.float()).sigmoid().chunk(2, -1)
        return torch.cat([centres - sides / 2, centres + sides / 2], -1)

    def _cells(self, grids: list[Tensor]) -> Tensor:
        """Pool and project each expert's [P, rows, columns, C] grid, and add them up as [P, G, D]."""
        pooled = (nn.functional.adaptive_avg_pool2d(grid.permute(0, 3, 1, 2), self.recipe.cells) for grid in grids)
        each = [project(grid.flatten(2).mT) for project, grid in zip(self.grids, pooled, strict=True)]
        return torch.stack(each).sum(0)

    def _text(self, states: Tensor, batch: GridBatch) -> Tensor:
        """Embed the text as [B, 1 + L, D]. A made phrase has no cached states, so its word vectors speak for it."""
        has_states = batch.has_states
        if self.training and self.words and self.recipe.state_dropout:
            has_states = has_states & (torch.rand(len(states), device=states.device) >= self.recipe.state_dropout)
        text = self.states(states) * has_states[:, None, None]
        if not self.words:
            return text
        words = self.words(batch.word_vectors) * batch.mask[:, 1:, None]
        return text + torch.cat([words.sum(1, keepdim=True) / batch.mask[:, 1:].sum(1)[:, None, None], words], 1)
