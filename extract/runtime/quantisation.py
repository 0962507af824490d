"""Frozen models in 8-bit integers, which a CPU multiplies two to four times as fast as floats.

The weights are rounded alike on every device, so a cache can move between them. A graph also rounds those layers'
inputs, with ONNX's QuantizeLinear and DequantizeLinear, from which a runtime picks its own integer kernels.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

# Without VNNI, two products with a byte are summed in 16 bits. Larger weights could overflow those.
LARGEST_WEIGHT = 63
LARGEST_BYTE, MIDDLE_BYTE = 255, 128
TINY = 1e-12
FEWEST_LINEAR_WEIGHTS = 100_000  # in a smaller layer, rounding the input costs more than the integers save


def round_weights(model: nn.Module, unquantised: Sequence[nn.Module] = ()) -> None:
    """Round the weights of the large layers. They stay float32, so the model runs wherever it did."""
    for _, _, layer in _children(model, unquantised):
        if _is_large(layer):
            layer.weight.data = torch.mul(*_integers(layer.weight))


def mark_for_export(model: nn.Module, unquantised: Sequence[nn.Module], calibrate: Callable[[], object]) -> None:
    """Swap in the layers that export as integer operations. After this the model can be exported, but not run.

    A ResNet's maps are rounded once, as they leave a ReLU, for the next convolution and the shortcut alike. Their
    ranges are the widest that occur while `calibrate` runs the model.
    """
    peaks: dict[nn.Module, float] = {}

    def note_peak(relu: nn.Module, _: object, maps: Tensor) -> None:
        if maps.ndim == 4:
            peaks[relu] = max(peaks.get(relu, 0), maps.max().item())

    hooks = [each.register_forward_hook(note_peak) for each in model.modules() if isinstance(each, nn.ReLU)]
    if hooks:
        calibrate()
    for hook in hooks:
        hook.remove()
    for parent, name, layer in list(_children(model, unquantised)):
        if peaks.get(layer):
            # Three digits of the peak do not depend on how this machine rounds.
            setattr(parent, name, nn.Sequential(layer, ToBytes(float(f"{peaks[layer]:.3g}") / LARGEST_BYTE, zero=0)))
        elif _is_large(layer):
            setattr(parent, name, IntegerLinear(layer) if isinstance(layer, nn.Linear) else IntegerConvolution(layer))


class ToBytes(nn.Module):
    """This layer rounds values to `step * (byte - zero)`."""

    def __init__(self, step: float, zero: int) -> None:
        super().__init__()
        self.step, self.zero = nn.Buffer(torch.tensor(step)), nn.Buffer(torch.tensor(zero, dtype=torch.uint8))

    def forward(self, values: Tensor) -> Tensor:
        rounded = _onnx("QuantizeLinear", torch.uint8, values, self.step, self.zero)
        return _onnx("DequantizeLinear", torch.float32, rounded, self.step, self.zero)


class IntegerWeights(nn.Module):
    """A layer's weights, stored as integers with a step for each output channel."""

    def __init__(self, weights: Tensor, output_axis: int) -> None:
        super().__init__()
        integers, steps = _integers(weights)
        self.integers, self.axis = nn.Buffer(integers.movedim(0, output_axis).contiguous()), output_axis
        self.steps = nn.Buffer(steps.flatten())

    def forward(self) -> Tensor:
        return _onnx("DequantizeLinear", torch.float32, self.integers, self.steps, axis=self.axis)


class IntegerConvolution(nn.Module):
    """A convolution with integer weights, for export. Its input was rounded by the ReLU before it."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weights, self.bias = IntegerWeights(layer.weight, output_axis=0), layer.bias
        self.layout: tuple[Any, ...] = layer.stride, layer.padding, layer.dilation, layer.groups

    def forward(self, maps: Tensor) -> Tensor:
        return conv2d(maps, self.weights(), self.bias, *self.layout)


class IntegerLinear(nn.Module):
    """A linear layer with integer weights and inputs, for export.

    Each token is scaled by a range of its own, as a few of a transformer's are far larger than the rest.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weights, self.bias = IntegerWeights(layer.weight, output_axis=1), layer.bias
        self.to_bytes = ToBytes(1 / (LARGEST_BYTE - MIDDLE_BYTE), zero=MIDDLE_BYTE)

    def forward(self, tokens: Tensor) -> Tensor:
        largest = tokens.abs().amax(-1, keepdim=True).clamp(min=TINY)
        products = (self.to_bytes(tokens / largest) @ self.weights()) * largest
        return products if self.bias is None else products + self.bias


def _children(model: nn.Module, unquantised: Sequence[nn.Module]) -> Iterator[tuple[nn.Module, str, Any]]:
    """Yield each layer outside the unquantised parts, with its parent and its name there."""
    in_floats = {module for part in unquantised for module in part.modules()}
    for parent in model.modules():
        if parent not in in_floats:
            yield from ((parent, name, layer) for name, layer in parent.named_children())


def _is_large(layer: nn.Module) -> bool:
    """Tell whether a layer is worth quantising. A subclass may compute something else, and is left alone."""
    if type(layer) is nn.Conv2d:
        return layer.in_channels > 3  # the first layer sees the photo itself, and has little to multiply
    return type(layer) is nn.Linear and layer.weight.numel() >= FEWEST_LINEAR_WEIGHTS


def _integers(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights as integers, and the step between them for each output channel."""
    steps = weights.abs().amax(tuple(range(1, weights.ndim)), keepdim=True).clamp(min=TINY) / LARGEST_WEIGHT
    return (weights / steps).round().to(torch.int8), steps


def _onnx(operator: str, dtype: torch.dtype, values: Tensor, *arguments: Tensor, **attributes: int) -> Tensor:
    """Stand for an ONNX operator in the exported graph. This computes nothing in PyTorch."""
    return torch.onnx.ops.symbolic(operator, (values, *arguments), dict(attributes), dtype=dtype, shape=values.shape)
