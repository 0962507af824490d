"""Fitting a graph to this CPU: which precision its floats take, and which form its integer layers."""

from functools import cache
from typing import Any

import numpy as np

from arca.cache.settings import Quantisation
from arca.extract.runtime.openvino_import import openvino, ops

CORE = openvino.Core()


@cache
def integer_kernel() -> str:
    """The kernel that OpenVINO picks for an int8 matrix product, such as brgemm_avx512_I8.

    Unlike the CPU's flags, its name tells which instructions are in use.
    """
    tokens, low, high = ops.parameter([16, 64], np.float32), np.float32(0), np.float32(1)
    weights = _dequantised(np.ones((64, 64), np.int8), np.full(1, 0.5, np.float32))
    products = ops.matmul(ops.fake_quantize(tokens, low, high, low, high, 256), weights, False, False)
    compiled = CORE.compile_model(openvino.Model([products], [tokens]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    layers = [layer.get_rt_info() for layer in compiled.get_runtime_model().get_ops()]
    return "".join(each["primitiveType"].astype(str) for each in layers if each["layerType"] == "FullyConnected")


def fastest_precision(quantisation: Quantisation) -> str:
    """Between integer layers, changing to bfloat16 and back costs as much as it saves, unless the CPU has AMX."""
    has_bfloat16 = "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bf16" if has_bfloat16 and ("amx" if quantisation == "int8" else "avx512") in integer_kernel() else "f32"


def fitted_to_cpu(model: Any) -> Any:
    """With AVX2 alone, OpenVINO multiplies integer matrices at half the speed at which it convolves them."""
    if integer_kernel().startswith("jit_gemm"):
        for node in model.get_ordered_ops():
            if node.get_type_name() == "MatMul" and _are_integers(_source(node, 1)):
                node.output(0).replace(_as_convolution(node).output(0))
    return model


def _are_integers(weights: Any) -> bool:
    """DequantizeLinear is read as Multiply(Convert(integers), Reshape(steps))."""
    if weights.get_type_name() != "Multiply" or _source(weights, 0).get_type_name() != "Convert":
        return False
    return _source(weights, 0, 0).get_element_type() == openvino.Type.i8


def _as_convolution(product: Any) -> Any:
    """Each token becomes a picture of one pixel, which needs no value to be moved."""
    tokens, integers, steps = product.input_value(0), _source(product, 1, 0, 0).data, _source(product, 1, 1, 0).data
    inputs, outputs = integers.shape
    weights = _dequantised(integers.T[..., None, None].copy(), steps.reshape(-1, 1, 1, 1))
    pixels = ops.convolution(ops.reshape(tokens, [-1, inputs, 1, 1], False), weights, [1, 1], [0, 0], [0, 0], [1, 1])
    leading_sides = ops.gather(ops.shape_of(tokens), [*range(len(tokens.get_partial_shape()) - 1)], 0)
    return ops.reshape(pixels, ops.concat([leading_sides, ops.constant([outputs])], 0), False)


def _dequantised(integers: np.ndarray, steps: np.ndarray) -> Any:
    return ops.multiply(ops.convert(ops.constant(integers), np.float32), steps)


def _source(node: Any, *inputs: int) -> Any:
    """The node that is reached by going back along these inputs in turn."""
    for number in inputs:
        node = node.input_value(number).get_node()
    return node
