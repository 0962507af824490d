"""The attribute enhancer, Eq. 5 and 6."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class AttributeEnhancer(nn.Module):
    """Mixes each anchor with learned attribute prototypes, through a gate."""

    def __init__(self, width: int, prototypes: int = 100) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(prototypes, width) / width**0.5)
        self.gate_hidden, self.gate_output = nn.Linear(2 * width, width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width, bias=False)  # a bias would move the scores of all anchors alike

    def forward(self, anchors: Tensor) -> Tensor:
        """Compute the enhanced anchors â [..., D] from the routed ones ã [..., D]."""
        gamma = self.weights(anchors)
        attributes = gamma @ self.prototypes  # Eq. 5
        # The gate's first layer reads [ã ‖ attributes]. Its second half is applied to the prototypes, which are fewer.
        for_anchors, for_attributes = self.gate_hidden.weight.chunk(2, 1)
        hidden = linear(anchors, for_anchors, self.gate_hidden.bias) + gamma @ linear(self.prototypes, for_attributes)
        g = self.gate_output(hidden.relu_()).sigmoid()
        return self.norm(g * attributes + (1 - g) * anchors)  # Eq. 6

    def weights(self, anchors: Tensor) -> Tensor:
        """Compute γ [..., N], each anchor's weights on the prototypes."""
        return (anchors @ self.prototypes.T).softmax(-1)
