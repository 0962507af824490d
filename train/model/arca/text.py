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
        projected = lay_out(self.query_key_value(self.attention_norm(tokens)), grid.positions, grid.phrase_ids)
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
        # Without relations, the anchors are matched with the whole sentence. That is the paper's flat alignment.
        self.reads_subject = recipe.attribute_text == "subject" and recipe.relation_encoder
        self.standardise = standardise(word_width)
        # Trained words are offsets from the frozen vectors, so a word that training never saw keeps its meaning.
        self.word_offsets = nn.Parameter(torch.zeros(vocabulary_size + 1, word_width)) if recipe.train_words else None
        self.word_noise = recipe.word_noise * word_width**0.5  # that being the length of a standardised vector
        self.dropout = Dropout(recipe.dropout)
        self.lstm = Lstm(word_width, width)
        self.layers = nn.ModuleList(
            SelfAttention(width, recipe.attention_heads, recipe.dropout) for _ in range(recipe.attention_layers)
        )
        self.norm = nn.LayerNorm(width)
        self.polarity = nn.Linear(width, 1) if recipe.polarity else None
        self.pooling = nn.Sequential(nn.Linear(width, width, bias=False), nn.Tanh(), nn.Linear(width, 1, bias=False))

    def forward(self, phrases: Phrases) -> tuple[Tensor, Tensor, Tensor]:
        """Encode phrases as the sentence s and the subject s_c, each [B, D], and as their tokens' states z [T, D]."""
        e = self.standardise(phrases.vectors)
        if self.word_offsets is not None:
            e = e + nn.functional.embedding(phrases.trained_words, self.word_offsets, PADDING)
        if self.training and self.word_noise:  # a synonym or a translation lies near a word, but not on it
            e = e + self.word_noise * torch.randn_like(e)
        words = phrases.words
        if self.training and self.dropout.p:  # each token then has a vector of its own
            e, words = self.dropout(nn.functional.embedding(words, e)), torch.arange(len(words), device=e.device)
        z = self.lstm.states(e, words, phrases.step_sizes).to(e.dtype)  # Eq. 2
        for layer in self.layers:
            z = layer(z, phrases.shared_rows)  # Eq. 3
        z = self.norm(z)
        affinities = lay_out(self.pooling(z), phrases.slots, phrases.mask)[..., 0]
        beta = affinities.masked_fill(~phrases.mask, -torch.inf).softmax(1, z.dtype)  # Eq. 4
        if self.polarity:  # ours: after "not", a word can count against what it names, which no softmax allows
            beta = beta * lay_out(self.polarity(z).float().add(1).tanh(), phrases.slots, phrases.mask)[..., 0]
        sentence = weighted_sum(z, beta, phrases.slots)
        if not self.reads_subject:
            return sentence, sentence, z
        subject = weighted_sum(z, phrases.subject_mask / phrases.subject_mask.sum(1, keepdim=True), phrases.slots)
        return sentence, subject, z


def weighted_sum(tokens: Tensor, weights: Tensor, slots: Tensor) -> Tensor:
    """Sum each phrase's packed [T, D] tokens, with [B, L] weights."""
    weighted = tokens * weights.flatten().index_select(0, slots)[:, None]
    return tokens.new_zeros(weights.shape[0], tokens.shape[1]).index_add_(0, slots // weights.shape[1], weighted)


def lay_out(tokens: Tensor, places: Tensor, like: Tensor) -> Tensor:
    grid = tokens.new_zeros(like.numel(), tokens.shape[1])
    return grid.index_copy_(0, places, tokens).unflatten(0, like.shape)
