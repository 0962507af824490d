"""The dynamic semantic awareness gate: the phrase amplifies the channels and the cells that it is about."""

import torch
from torch import Tensor, nn


class SemanticGate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.affinity = nn.Linear(width, width, bias=False)
        self.channels, self.positions = nn.Linear(2 * width, width), nn.Linear(2 * width, width)

    def forward(self, cells: Tensor, text: Tensor, padding: Tensor) -> Tensor:
        """Gate the cells [B, G, D] by the text [B, 1 + L, D], which begins with [CLS]. `padding` is 0 or -inf."""
        sentence, words, scale = text[:, 0], text[:, 1:], cells.shape[-1] ** -0.5
        affinities = scale * self.affinity(words) @ cells.mT
        weights = (affinities.logsumexp(2) + padding[:, 1:]).softmax(1)
        semantics = torch.cat([(weights[:, None] @ words)[:, 0], sentence], 1)
        by_channel = self.channels(semantics).sigmoid()[:, None]
        by_position = (scale * cells @ self.positions(semantics)[..., None]).sigmoid()
        return cells + cells * by_channel * by_position
