"""Rewriting an int8 graph so that ONNX Runtime gives what `predict` gets from OpenVINO, as nearly as it can.

Rounding to bytes is chaotic. A value that rounds the other way tips several in the next layer, and a ResNet's last maps
then differ as much as either does from floats. That is enough to change boxes. So the convolutions are spelt out with
OpenVINO's own float32 operations, in its order, which gives the same bytes.

Transformers cannot be matched bit for bit. In float32 their tokens mostly round the same way in both runtimes. After
OpenVINO's bfloat16 products they do not, and the results are then closer if the export leaves them unrounded.
"""

from typing import Any

import numpy as np
import onnx_ir
from onnx_ir import Node, Value
from onnx_ir.convenience import get_const_tensor, replace_all_uses_with
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnx_ir.tape import Tape

from arca.extract.runtime.quantisation import LARGEST_BYTE, MIDDLE_BYTE

BYTE, FLOAT = np.float32(LARGEST_BYTE), onnx_ir.DataType.FLOAT
CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
END = np.iinfo(np.int64).max


def match_openvino(model: onnx_ir.Model, in_bfloat16: bool) -> None:
    """Rewrite a graph in place. `in_bfloat16` tells whether OpenVINO has its float products in that type."""
    for node in list(model.graph):
        steps = Steps(in_bfloat16)
        if node.op_type == "QuantizeLinear" and _source(node).op_type == "Relu":
            result = steps.to_bytes(_source(node, 0, 0), _constant(node, 1))
        elif in_bfloat16 and node.op_type == "DequantizeLinear" and _source(node) and _constant(node, 2) == MIDDLE_BYTE:
            result = _source(node).inputs[0]  # a token as it was before `IntegerLinear` rounded it
        else:
            continue
        model.graph.insert_after(node, steps.tape.nodes)
        replace_all_uses_with(node.outputs[0], result)
    RemoveUnusedNodesPass()(model)


class Steps:
    """The nodes that take the place of one. Between them, maps are [1, height, width, C]."""

    def __init__(self, in_bfloat16: bool) -> None:
        self.in_bfloat16, self.tape = in_bfloat16, Tape()

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Add an operator, whose inputs may also be NumPy's values."""
        values = [each if isinstance(each, Value) else self("Constant", value=_tensor(each)) for each in inputs]
        return self.tape.op(operator, values, attributes)

    def to_bytes(self, layer: Node, step: np.ndarray) -> Value:
        """Compute one of a ResNet's layers and round it to bytes, which is also its ReLU."""
        top, is_sum = BYTE * step, layer.op_type == "Add" and _is_integer(_source(layer))
        if layer.op_type == "Conv" and _source(layer).op_type == "Div":  # of `Normalise`
            scaled = self.first_convolution(layer, top)
        elif _is_integer(layer):
            scaled = self("Mul", self.convolution(layer), _by_reciprocal(BYTE / top))
        elif is_sum and _is_integer(shortcut := _source(layer, 1)):
            scaled = self("Mul", self("Add", self.convolution(_source(layer)), self.convolution(shortcut)), BYTE / top)
        elif is_sum and _are_bytes(shortcut):
            earlier, earlier_step = self.bytes_of(shortcut)
            in_its_steps = self("Mul", self.convolution(_source(layer)), 1 / earlier_step)
            total = self("Add", in_its_steps, self("Cast", earlier, to=FLOAT))
            scaled = self("Mul", total, _by_reciprocal(BYTE / (top / earlier_step)))
        else:  # another kind of backbone has it, and its result is only rounded
            scaled = self("Mul", self("Transpose", layer.outputs[0], perm=CHANNELS_LAST), BYTE / top)
        return self("Transpose", self("QuantizeLinear", scaled, np.float32(1), np.uint8(0)), perm=CHANNELS_FIRST)

    def bytes_of(self, maps: Node) -> tuple[Value, np.ndarray]:
        """Return the bytes that some maps were made from, and the step between them."""
        rounded = _source(maps) if maps.op_type == "MaxPool" else maps
        values = rounded.inputs[0] if rounded is maps else self("MaxPool", rounded.inputs[0], **maps.attributes)
        return self("Transpose", values, perm=CHANNELS_LAST), _constant(rounded, 1)

    def convolution(self, layer: Node) -> Value:
        """Sum in integers, which is exact, and only then scale and add the bias."""
        (values, step), weights = self.bytes_of(_source(layer)), _source(layer, 1)
        sums = self("Cast", self.patch_products("MatMulInteger", values, _constant(weights, 0), layer), to=FLOAT)
        return self("Add", self("Mul", sums, step * _constant(weights, 1)), _constant(layer, 2))

    def first_convolution(self, layer: Node, top: np.ndarray) -> Value:
        """Convolve the photo. These sums are of floats, so their order counts."""
        normalised, weights, bias = _source(layer), _constant(layer, 1), _constant(layer, 2)
        centred = _source(normalised)
        pixels = _source(centred, 0, 0).inputs[0]
        mean, deviation = _constant(centred, 1)[:, 0], _constant(normalised, 1)[:, 0]
        levels, channels = (np.arange(256, dtype=np.float32) - mean) * (1 / deviation), [0, 1, 2]
        if self.in_bfloat16:  # whose instruction adds a pair's second product first
            levels, weights, channels = _in_bfloat16(levels), _in_bfloat16(weights), [1, 0, 2]
        places = self("Add", self("Cast", pixels, to=onnx_ir.DataType.INT64), 256 * np.arange(3))
        values = self("Gather", levels.ravel(), self("Gather", places, channels, axis=3))
        sums = self.patch_products("MatMul", values, weights[:, channels], layer)
        if self.in_bfloat16:  # The sums are converted before they get their bias, which then goes with the rounding.
            return self("Add", self("Mul", sums, BYTE / top), bias * BYTE / top)
        return self("Mul", self("Add", sums, bias), BYTE / top)

    def patch_products(self, operator: str, maps: Value, weights: np.ndarray, layer: Node) -> Value:
        """Convolve [1, height, width, C] maps as a matrix product, of each patch by rows with the weights."""
        stride, dilation, margin = (layer.attributes[name].as_ints()[0] for name in ("strides", "dilations", "pads"))
        offsets = range(0, weights.shape[2] * dilation, dilation)
        patches = self("Pad", maps, [0, margin, margin, 0] * 2) if margin else maps
        for axis in (2, 1) if len(offsets) > 1 or stride > 1 else ():
            shifted = (
                self("Slice", patches, [each], [each - offsets[-1] or END], [axis], [stride]) for each in offsets
            )
            patches = self("Concat", *shifted, axis=3)
        return self(operator, patches, weights.transpose(2, 3, 1, 0).reshape(-1, len(weights)))


def _by_reciprocal(factor: np.ndarray) -> np.ndarray:
    """Return a last factor as oneDNN applies it. It is handed the reciprocal, and inverts that again."""
    return 1 / (1 / factor)


def _in_bfloat16(values: np.ndarray) -> np.ndarray:
    """Round float32 values as OpenVINO's `Convert` does: towards zero, but an odd value to the nearest."""
    bits = np.ascontiguousarray(values).view(np.uint32)
    return ((bits + ((bits & 0x10000) >> 1)) & 0xFFFF0000).view(np.float32)


def _is_integer(layer: Node) -> bool:
    """Tell whether a node is a plain convolution of bytes with integer weights, and a bias."""
    is_plain = layer.op_type == "Conv" and len(layer.inputs) == 3 and layer.attributes.get_int("group", 1) == 1
    return is_plain and _are_bytes(_source(layer)) and _source(layer, 1) is not None


def _are_bytes(maps: Node) -> bool:
    return (_source(maps) if maps.op_type == "MaxPool" else maps).op_type == "DequantizeLinear"


def _source(node: Any, *inputs: int) -> Any:
    """Go back along these inputs in turn, or along the first, to the node that computes it. Weights give None."""
    for number in inputs or [0]:
        node = node.inputs[number].producer()
    return node


def _constant(node: Any, number: int) -> np.ndarray:
    tensor = get_const_tensor(node.inputs[number])
    assert tensor is not None
    return tensor.numpy()


def _tensor(values: Any) -> Any:
    return onnx_ir.tensor(np.asarray(values, order="C"))
