"""The attribute enhancer, Eq. 5 and 6."""

import torch
from torch import Tensor, nn

from arca.train.model.layers import mlp


class AttributeEnhancer(nn.Module):
    def __init__(self, width: int, prototypes: int = 100) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(prototypes, width) / width**0.5)
        self.gate = mlp(2 * width, width, width)
        self.norm = nn.LayerNorm(width, bias=False)  # a bias would move the scores of all anchors alike

    def forward(self, anchors: Tensor) -> Tensor:
        """â [..., D] from ã [..., D]."""
        attributes = self.weights(anchors) @ self.prototypes  # Eq. 5
        g = self.gate(torch.cat([anchors, attributes], -1)).sigmoid()
        return self.norm(g * attributes + (1 - g) * anchors)  # Eq. 6

    def weights(self, anchors: Tensor) -> Tensor:
        """γ [..., N]"""
        return (anchors @ self.prototypes.T).softmax(-1)
