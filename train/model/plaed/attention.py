"""The transformer layers that PLAED's parts are made of. All are pre-norm, which needs no long warm-up."""

from torch import Tensor, nn

from arca.train.model.layers import mlp
from arca.train.recipes import PlaedRecipe


class Attention(nn.Module):
    """Multi-head attention, with dropout on its output."""

    def __init__(self, recipe: PlaedRecipe) -> None:
        super().__init__()
        self.heads, self.dropout = recipe.attention_heads, nn.Dropout(recipe.dropout)
        self.query, self.key, self.value, self.output = (nn.Linear(recipe.width, recipe.width) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
        """Attend with [B, tokens, D] inputs. `bias` [B, keys] is added to the affinities, and is -inf at padding."""
        projected = self.query(queries), self.key(keys), self.value(values)
        query, key, value = (each.unflatten(2, (self.heads, -1)).transpose(1, 2) for each in projected)
        bias = None if bias is None else bias[:, None, None].to(query.dtype)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, bias)
        return self.dropout(self.output(attended.transpose(1, 2).flatten(2)))


class SelfLayer(nn.Module):
    """A transformer layer in which tokens attend to each other."""

    def __init__(self, recipe: PlaedRecipe) -> None:
        super().__init__()
        self.norm, self.attention, self.feed_forward = nn.LayerNorm(recipe.width), Attention(recipe), _block(recipe)

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        normed = self.norm(tokens)
        tokens = tokens + self.attention(normed, normed, normed, bias)
        return tokens + self.feed_forward(tokens)


class CrossLayer(nn.Module):
    """A transformer layer in which words attend to cells."""

    def __init__(self, recipe: PlaedRecipe) -> None:
        super().__init__()
        self.norm, self.attention, self.feed_forward = nn.LayerNorm(recipe.width), Attention(recipe), _block(recipe)

    def forward(self, words: Tensor, cells: Tensor, bias: Tensor | None) -> Tensor:
        words = words + self.attention(self.norm(words), cells, cells, bias)
        return words + self.feed_forward(words)


def _block(recipe: PlaedRecipe) -> nn.Module:
    width = recipe.width
    return nn.Sequential(nn.LayerNorm(width), mlp(width, recipe.hidden_width, width), nn.Dropout(recipe.dropout))
