"""The textual encoder, Eq. 2 to 4.

Tokens stay packed as [T, D], and are laid out in rows only for the steps in which they attend or are pooled.
"""

import torch
from torch import Tensor, nn

from arca.cache.tables import PADDING
from arca.train.model.arca.batches import Phrases, SharedRows
from arca.train.model.arca.lstm import Lstm
from arca.train.model.layers import Dropout, mlp, standardise
from arca.train.recipes import ArcaRecipe


class SelfAttention(nn.Module):
    """A pre-norm transformer layer on packed tokens."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.attention_output = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), mlp(width, 4 * width, width))
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor, grid: SharedRows) -> Tensor:
        projected = _lay_out(self.query_key_value(self.attention_norm(tokens)), grid.positions, grid.phrase_ids)
        query, key, value = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # Written out: on a CPU the fused kernel's backward pass is seven times slower for sequences this short.
        is_other_phrase = grid.phrase_ids[:, None, :, None] != grid.phrase_ids[:, None, None]
        affinities = (query @ key.mT / key.shape[-1] ** 0.5).masked_fill(is_other_phrase, -torch.inf)
        attended = (affinities.softmax(-1) @ value).transpose(1, 2).reshape(-1, tokens.shape[1])
        tokens = tokens + self.dropout(self.attention_output(attended.index_select(0, grid.positions)))
        return tokens + self.dropout(self.feed_forward(tokens))


class TextEncoder(nn.Module):
    """An LSTM and self-attention over frozen word vectors, pooled into a sentence and a subject."""

    def __init__(self, word_width: int, vocabulary_size: int, recipe: ArcaRecipe) -> None:
        super().__init__()
        width = recipe.width
        self.standardise = standardise(word_width)
        # Trained words are offsets from the frozen vectors, so a word that training never saw keeps its meaning.
        self.word_offsets = nn.Parameter(torch.zeros(vocabulary_size + 1, word_width)) if recipe.train_words else None
        self.dropout = Dropout(recipe.dropout)
        self.lstm = Lstm(word_width, width)
        self.layers = nn.ModuleList(
            SelfAttention(width, recipe.attention_heads, recipe.dropout) for _ in range(recipe.attention_layers)
        )
        self.norm = nn.LayerNorm(width)
        self.pooling = nn.Sequential(nn.Linear(width, width, bias=False), nn.Tanh(), nn.Linear(width, 1, bias=False))

    def forward(self, phrases: Phrases) -> tuple[Tensor, Tensor]:
        """Encode phrases as the sentence s and the subject s_c, each [B, D]."""
        e = self.standardise(phrases.vectors)
        if self.word_offsets is not None:
            e = e + nn.functional.embedding(phrases.trained_words, self.word_offsets, PADDING)
        z = self.lstm.states(self.dropout(e), phrases.step_sizes).to(e.dtype)  # Eq. 2
        for layer in self.layers:
            z = layer(z, phrases.shared_rows)  # Eq. 3
        z = self.norm(z)
        affinities, states = (_lay_out(each, phrases.slots, phrases.mask) for each in (self.pooling(z), z))
        beta = affinities[..., 0].masked_fill(~phrases.mask, -torch.inf).softmax(1, z.dtype)  # Eq. 4
        subject_mean = phrases.subject_mask.to(z.dtype) / phrases.subject_mask.sum(1, keepdim=True)
        sentence, subject = (torch.stack([beta, subject_mean], 1) @ states).unbind(1)
        return sentence, subject


def _lay_out(tokens: Tensor, places: Tensor, like: Tensor) -> Tensor:
    grid = tokens.new_zeros(like.numel(), tokens.shape[1])
    return grid.index_copy_(0, places, tokens).unflatten(0, like.shape)
