"""Frozen models in 8-bit integers, which an x86 CPU multiplies about twice as fast as floats.

The weights are rounded alike on every device, so a cache can move between them. Only the integer kernels also round
each layer's input. Its range is taken from the photo at hand, which needs no calibration and never clips.
"""

import math
import platform

import numpy as np
import torch
from torch import Tensor, nn

# Without VNNI, two products with a byte are summed in 16 bits. Larger weights could overflow those.
LARGEST_WEIGHT = 63
LARGEST_BYTE, MIDDLE_BYTE = 255, 128
TINY = 1e-12
FEWEST_LINEAR_WEIGHTS = 100_000  # in a smaller layer, rounding the input costs more than the kernel saves
TO_FLOATS = 1.0, 0, torch.float32, "none", [], ""  # the kernels' output: its scale, its zero, and no activation


def has_kernels(device: torch.device) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def quantise(model: nn.Module, device: torch.device) -> None:
    """Change the linear and convolutional layers of a float32 model, which is to run on `device`."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if not _gains(layer):
                continue
            if has_kernels(device):
                setattr(parent, name, Int8Linear(layer) if isinstance(layer, nn.Linear) else Int8Convolution(layer))
            else:
                layer.weight.data = torch.mul(*_rounded(layer.weight))


class Int8Linear(nn.Module):
    """Each token has a scale of its own, as a few of a transformer's are far larger than the rest."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weights, scales = _rounded(layer.weight)
        self.weights = torch.ops.onednn.qlinear_prepack(weights, None), *_per_channel(scales)
        self.bias = torch.zeros(()) if layer.bias is None else layer.bias
        self.half_above_zero = torch.tensor(MIDDLE_BYTE + 0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        largest, steps = tokens.abs().amax(-1, keepdim=True).clamp_(min=TINY), LARGEST_BYTE - MIDDLE_BYTE
        inputs = _bytes(torch.addcdiv(self.half_above_zero, tokens, largest, value=steps))
        products = torch.ops.onednn.qlinear_pointwise(inputs, 1 / steps, MIDDLE_BYTE, *self.weights, None, *TO_FLOATS)
        return torch.addcmul(self.bias, products, largest, out=products)


class Int8Convolution(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        weights, scales = _rounded(layer.weight)
        self.layout = layer.stride, layer.padding, layer.dilation, layer.groups
        packed = torch.ops.onednn.qconv_prepack(weights, scales.flatten(), 1.0, 0, *self.layout, None)
        self.weights = packed, *_per_channel(scales), layer.bias

    def forward(self, maps: Tensor) -> Tensor:
        if len(maps) > 1:  # a photo's features must not depend on its neighbours
            return torch.cat(list(map(self, maps.split(1))))
        low, high = map(float, maps.permute(0, 2, 3, 1).aminmax())  # in the order in which they lie
        scale = (max(high, TINY) - min(low, 0)) / (LARGEST_BYTE - 1)  # leaves room for rounding the zero
        zero = math.ceil(-low / scale) if -math.inf < low < 0 else 0
        inputs = _bytes(torch.add(torch.tensor(zero + 0.5), maps, alpha=1 / scale))
        return torch.ops.onednn.qconv_pointwise(inputs, scale, zero, *self.weights, *self.layout, *TO_FLOATS)


def _gains(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:
        return layer.in_channels > 3  # a photo's three channels would leave the kernel's lanes idle
    return type(layer) is nn.Linear and layer.weight.numel() >= FEWEST_LINEAR_WEIGHTS


def _rounded(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and a scale for each output channel."""
    scales = weights.abs().amax(tuple(range(1, weights.ndim)), keepdim=True).clamp(min=TINY) / LARGEST_WEIGHT
    return (weights / scales).round().to(torch.int8), scales


def _per_channel(scales: Tensor) -> tuple[Tensor, Tensor]:
    return scales.flatten(), torch.zeros(len(scales), dtype=torch.long)


def _bytes(values: Tensor) -> Tensor:
    """Rounded down. numpy's conversion is seven times as fast as torch's."""
    with np.errstate(invalid="ignore"):  # a NaN is passed on by the scale, and reported with its photo
        return torch.from_numpy(values.numpy().astype(np.uint8))
