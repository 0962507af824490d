"""Fitting a graph to this CPU: which of its floats become bfloat16, and which form its integer layers take."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from arca.extract.runtime.openvino_import import openvino, ops

CORE = openvino.Core()
FEWEST_BFLOAT16_WEIGHTS = 2**16  # a detector's last layers have fewer, and bfloat16 would move its boxes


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


def has_bfloat16() -> bool:
    """The second test is false where oneDNN has been told to keep to older instructions."""
    return "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES") and "avx512" in integer_kernel()


def with_fast_integers(model: Any) -> Any:
    """With AVX2 alone, OpenVINO multiplies integer matrices at half the speed at which it convolves them."""
    if integer_kernel().startswith("jit_gemm"):
        for node in model.get_ordered_ops():
            if node.get_type_name() == "MatMul" and _are_integers(_source(node, 1)):
                node.output(0).replace(_as_convolution(node).output(0))
    return model


def with_bfloat16_products(model: Any) -> Any:
    """For an int8 graph, whose few float products take a third of its time.

    OpenVINO's own bfloat16 mode converts around the integer layers too, which costs as much as it saves.
    """
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Identity":  # older releases of torch export one for each dropout
            for port in node.output(0).get_target_inputs():
                port.replace_source_output(node.input_value(0))
    for chain in list(_float_products(model)):
        readers = chain[-1].output(0).get_target_inputs()
        for place, node in enumerate(chain):
            for port in node.inputs():
                if port.get_source_output().get_node() not in chain[:place]:
                    port.replace_source_output(ops.convert(port.get_source_output(), "bf16").output(0))
            node.validate_and_infer_types()
        result = ops.convert(chain[-1], "f32").output(0)
        for port in readers:
            port.replace_source_output(result)
    return model


def _float_products(model: Any) -> Iterator[Sequence[Any]]:
    """Each large layer with float weights, and each attention from its first product to its second."""
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if kind == "Convolution" and not _are_integers(_source(node, 1)):
            yield [node]
        elif kind == "MatMul" and _source(node, 0).get_type_name() == "Softmax":
            chain = [_source(node, 0), node]
            while chain[0].get_type_name() != "MatMul":
                chain.insert(0, _source(chain[0], 0))
            yield chain
        elif kind == "MatMul" and _count_float_weights(_source(node, 1)) >= FEWEST_BFLOAT16_WEIGHTS:
            yield [node]


def _count_float_weights(node: Any) -> int:
    constant = _source(node, 0) if node.get_type_name() == "Transpose" else node
    return constant.data.size if constant.get_type_name() == "Constant" else 0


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
