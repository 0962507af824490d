"""Dynamic routing, Eq. 1: each anchor takes what it needs from the experts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from arca.train.model.layers import projection


class DynamicRouting(nn.Module):
    """Adds to each anchor a mixture of the experts' features, with weights α that the anchor chooses."""

    def __init__(self, anchor_width: int, expert_widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.anchor = projection(anchor_width, width)
        self.experts = nn.ModuleList(projection(expert_width, width) for expert_width in expert_widths)
        # A softmax over one expert is 1, and needs no weights.
        self.router = nn.Linear(width, len(expert_widths), bias=False) if len(expert_widths) > 1 else None

    def forward(self, anchors: Tensor, experts: Sequence[Tensor]) -> Tensor:
        """Compute ã [P, K, D] from the detector's and the M experts' features, each [P, K, C]."""
        a = self.anchor(anchors)
        f = [project(features) for project, features in zip(self.experts, experts, strict=True)]
        if self.router is None:
            return sum(f, start=a)
        alpha = self.router(a).softmax(-1).to(a.dtype)
        return a + (alpha[..., None] * torch.stack(f, -2)).sum(-2)  # Eq. 1
