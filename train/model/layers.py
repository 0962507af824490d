"""Small layers that several parts use."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout that spends one 64-bit random number on four values, as drawing them is slow on a CPU."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: values.numel()].view(values.shape) >= int(self.p * 2**16) - 2**15
        return values * kept.to(values.dtype).div_(1 - self.p)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


def standardise(width: int) -> nn.LayerNorm:
    """Normalise a frozen model's output, whose scale is arbitrary. The linear layer that follows does the learning."""
    return nn.LayerNorm(width, elementwise_affine=False)


def projection(inputs: int, width: int) -> nn.Module:
    """Map a frozen model's width to the head's."""
    return nn.Sequential(standardise(inputs), nn.Linear(inputs, width))
