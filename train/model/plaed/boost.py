"""The semantics-boost transformer: cells that answer to the same words pool what they see."""

from torch import Tensor, nn

from arca.train.model.plaed.attention import Attention
from arca.train.recipes import PlaedRecipe


class SemanticsBoost(nn.Module):
    def __init__(self, recipe: PlaedRecipe) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(recipe.width)
        self.to_words, self.among_cells = Attention(recipe), Attention(recipe)

    def forward(self, cells: Tensor, text: Tensor, padding: Tensor) -> Tensor:
        """Boost the cells [B, G, D] with the text [B, 1 + L, D]. `padding` is 0 or -inf."""
        normed = self.norm(cells)
        boosted = normed + self.to_words(normed, text, text, padding)
        return cells + self.among_cells(boosted, boosted, normed)
