"""Frozen models in 8-bit integers, which an x86 CPU multiplies about twice as fast as floats.

The weights are rounded alike on every device, so a cache can move between them. Only the integer kernels also round
each layer's input. Its range is taken from the photo at hand, which needs no calibration and never clips.
"""

import math
import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Without VNNI, two products with a byte are summed in 16 bits. Larger weights could overflow those.
LARGEST_WEIGHT = 63
LARGEST_BYTE, MIDDLE_BYTE = 255, 128
TINY = 1e-12
FEWEST_LINEAR_WEIGHTS = 100_000  # in a smaller layer, rounding the input costs more than the kernel saves
POINTWISE = (1, 1), (0, 0), (1, 1), 1  # stride, padding, dilation and groups
TO_FLOATS: Any = 1.0, 0, torch.float32, "none", [], ""  # the output's scale, zero and type, and no activation


def has_kernels(device: torch.device) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def quantise(model: nn.Module, device: torch.device, spared: Sequence[nn.Module] = ()) -> None:
    """Change the linear and convolutional layers of a float32 model, which is to run on `device`."""
    in_floats = {module for part in spared for module in part.modules()}
    for parent in [module for module in model.modules() if module not in in_floats]:
        for name, layer in parent.named_children():
            if not (isinstance(layer, nn.Linear | nn.Conv2d) and _gains(layer)):
                continue
            if has_kernels(device):
                setattr(parent, name, Int8Linear(layer) if isinstance(layer, nn.Linear) else Int8Convolution(layer))
            else:
                layer.weight.data = torch.mul(*_rounded(layer.weight))


class Kernel:
    """A convolution from bytes to floats, with its weights packed once."""

    def __init__(self, weights: Tensor, bias: Tensor | None, layout: tuple[Any, ...], usual_zero: int) -> None:
        integers, scales = _rounded(weights)
        packed = torch.ops.onednn.qconv_prepack(integers, scales.flatten(), 1.0, usual_zero, *layout, None)
        self.arguments = packed, scales.flatten(), torch.zeros(len(scales), dtype=torch.long), bias, *layout, *TO_FLOATS

    def __call__(self, steps: Tensor, scale: float, zero: int) -> Tensor:
        """Of the input `scale * (floor(steps) - zero)`, for `steps` from 0 to 256."""
        with np.errstate(invalid="ignore"):  # a NaN is passed on by the scale, and reported with its photo
            inputs = torch.from_numpy(steps.numpy().astype(np.uint8))  # seven times as fast as torch's conversion
        return torch.ops.onednn.qconv_pointwise(inputs, scale, zero, *self.arguments)


class Int8Linear(nn.Module):
    """Each token has a scale of its own, as a few of a transformer's are far larger than the rest."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        # As a 1 x 1 convolution over a column of tokens, which is faster than the library's matrix product.
        self.kernel = Kernel(layer.weight[..., None, None], None, POINTWISE, MIDDLE_BYTE)
        self.bias = torch.zeros(()) if layer.bias is None else layer.bias
        self.half_above_zero = torch.tensor(MIDDLE_BYTE + 0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        largest, reach = tokens.abs().amax(-1, keepdim=True).clamp_(min=TINY), LARGEST_BYTE - MIDDLE_BYTE
        steps = torch.addcdiv(self.half_above_zero, tokens, largest, value=reach)
        column = self.kernel(steps.reshape(1, -1, 1, steps.shape[-1]).permute(0, 3, 1, 2), 1 / reach, MIDDLE_BYTE)
        products = column.permute(0, 2, 3, 1).view(*tokens.shape[:-1], -1)
        return torch.addcmul(self.bias, products, largest, out=products)


class Int8Convolution(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.kernel = Kernel(layer.weight, layer.bias, (layer.stride, layer.padding, layer.dilation, layer.groups), 0)

    def forward(self, maps: Tensor) -> Tensor:
        if len(maps) > 1:  # a photo's features must not depend on its neighbours
            return torch.cat(list(map(self, maps.split(1))))
        low, high = map(float, maps.permute(0, 2, 3, 1).aminmax())  # in the order in which they lie
        scale = (max(high, TINY) - min(low, 0)) / (LARGEST_BYTE - 1)  # leaves room for rounding the zero
        zero = math.ceil(-low / scale) if -math.inf < low < 0 else 0
        return self.kernel(torch.add(torch.tensor(zero + 0.5), maps, alpha=1 / scale), scale, zero)


def _gains(layer: nn.Linear | nn.Conv2d) -> bool:
    """A subclass may compute something else, and is left alone."""
    if type(layer) is nn.Conv2d:
        return layer.in_channels > 3  # a photo's three channels would leave the kernel's lanes idle
    return type(layer) is nn.Linear and layer.weight.numel() >= FEWEST_LINEAR_WEIGHTS


def _rounded(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and a scale for each output channel."""
    scales = weights.abs().amax(tuple(range(1, weights.ndim)), keepdim=True).clamp(min=TINY) / LARGEST_WEIGHT
    return (weights / scales).round().to(torch.int8), scales
