"""The progressive two-stage decoder: self-attention over cells and words, then the words query the cells."""

import torch
from torch import Tensor, nn

from arca.train.model.plaed.attention import CrossLayer, SelfLayer
from arca.train.model.plaed.focus import cell_centres
from arca.train.recipes import PlaedRecipe

POSITIONS = 65  # of [CLS] and the words; later words share the last


class TwoStageDecoder(nn.Module):
    """PLAED's decoder, on cells [B, G, D] and text [B, 1 + L, D]. `padding` is 0 at tokens, and else -inf."""

    def __init__(self, recipe: PlaedRecipe) -> None:
        super().__init__()
        width, self.has_positions = recipe.width, recipe.position_embeddings
        if self.has_positions:
            self.cell_positions = nn.Parameter(_smooth_start(recipe.cells, width))
            self.word_positions = nn.Parameter(0.1 * torch.randn(POSITIONS, width))
        self.self_layers = nn.ModuleList(SelfLayer(recipe) for _ in range(recipe.self_layers))
        self.cross_layers = nn.ModuleList(CrossLayer(recipe) for _ in range(recipe.cross_layers))
        self.cell_norm, self.word_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def first_stage(self, cells: Tensor, text: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        if self.has_positions:
            places = torch.arange(text.shape[1], device=text.device).clamp(max=POSITIONS - 1)
            cells, text = cells + self.cell_positions, text + self.word_positions[places]
        tokens, bias = torch.cat([cells, text], 1), nn.functional.pad(padding, (cells.shape[1], 0))
        for layer in self.self_layers:
            tokens = layer(tokens, bias)
        return self.cell_norm(tokens[:, : cells.shape[1]]), tokens[:, cells.shape[1] :]

    def second_stage(self, cells: Tensor, text: Tensor, focus: Tensor | None) -> Tensor:
        """Let the words query the cells. `focus` [B, G] is added to their affinities."""
        for layer in self.cross_layers:
            text = layer(text, cells, focus)
        return text

    def mean_over_words(self, text: Tensor, padding: Tensor) -> Tensor:
        return (padding.softmax(1)[:, None] @ self.word_norm(text))[:, 0]


def _smooth_start(cells: int, width: int) -> Tensor:
    """Initialise positions as random waves across the photo. Little data could not teach which cells are neighbours."""
    return torch.sin(cell_centres(cells) @ (3 * torch.randn(2, width)) + 2 * torch.pi * torch.rand(width))
