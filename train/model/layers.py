"""Small layers that several parts use."""

from torch import nn


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


def standardise(width: int) -> nn.LayerNorm:
    """For a frozen model's output, whose scale is arbitrary. The linear layer that follows does the learning."""
    return nn.LayerNorm(width, elementwise_affine=False)


def projection(inputs: int, width: int) -> nn.Module:
    """From a frozen model's width to the head's."""
    return nn.Sequential(standardise(inputs), nn.Linear(inputs, width))
