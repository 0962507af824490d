"""Running a graph on the CPU in OpenVINO, after fitting its integer layers and its precision to that CPU."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from arca.cache.errors import StorageError
from arca.cache.files import digest, publish
from arca.cache.settings import VisionSettings
from arca.extract.runtime.framing import Arrays, Framing
from arca.extract.runtime.graphs import ONNX_FILE, Graph
from arca.extract.runtime.machine import Cores

# OpenVINO's model converter would report the import to its maker. A module that is None fails to import, and OpenVINO
# then does without it. A program that wants it can still have it.
CONVERTER = "openvino.tools.ovc"
_is_blocked = sys.modules.setdefault(CONVERTER, None) is None  # type: ignore[arg-type]
try:
    import openvino
    from openvino import opset13 as ops
finally:
    if _is_blocked:
        del sys.modules[CONVERTER]

CORE = openvino.Core()
MIXED = "dynamic"  # OpenVINO's name for leaving each operation the precision that the graph gives it
FEWEST_BFLOAT16_WEIGHTS = 2**16  # a detector's last layers have fewer, and bfloat16 would move its boxes
KEPT_KERNELS = 200  # With OpenVINO's 5,000, each new shape of photo costs each worker a megabyte, and saves no time.


class OpenVinoModel:
    """A graph that is compiled for this CPU. Each worker runs it on a photo of its own, with its share of the cores."""

    takes_boxes = False  # a graph is given only photos

    def __init__(self, graph: Graph, settings: VisionSettings, cores: Cores, framing: Framing | None = None) -> None:
        precision = "f32"
        if has_bfloat16() and not graph.record.needs_float32:
            precision = MIXED if settings.quantisation == "int8" else "bf16"
        options = {
            "INFERENCE_PRECISION_HINT": precision,
            "NUM_STREAMS": cores.workers,
            "INFERENCE_NUM_THREADS": cores.workers * cores.threads,
            "ENABLE_CPU_PINNING": False,  # every model, and every process, would take the same first cores
            "CPU_RUNTIME_CACHE_CAPACITY": str(KEPT_KERNELS),
        }
        self.framing = framing or graph.record.framing
        self.compiled = _compile(graph, options)
        self.per_thread = threading.local()

    def __call__(self, photos: Sequence[Image.Image]) -> Iterator[Arrays]:
        if not hasattr(self.per_thread, "request"):
            self.per_thread.request = self.compiled.create_infer_request()
        for photo in photos:
            yield tuple(column[0] for column in self.per_thread.request.infer(self.framing.inputs([photo])).to_tuple())


def run_in_float32(path: Path, inputs: Arrays) -> Arrays:
    """Run an ONNX file once, without bfloat16, so that it can be compared with PyTorch."""
    return CORE.compile_model(_read(path, "f32"), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs).to_tuple()


def _compile(graph: Graph, options: dict[str, Any]) -> Any:
    """Compile a graph, or load the result of doing so before on this kind of CPU, as compiling takes seconds.

    OpenVINO's own cache has no checksums, and lets one process read what another is still writing.
    """
    precision, cpu = options["INFERENCE_PRECISION_HINT"], CORE.get_property("CPU", "FULL_DEVICE_NAME")
    kind = digest([graph.record.onnx_sha256, precision, cpu, integer_kernel()])[:16]
    for path in graph.folder.glob(f"{kind}-*.blob"):
        with suppress(OSError, RuntimeError):
            blob = path.read_bytes()
            if path.stem.endswith(digest([blob])[:16]):
                return CORE.import_model(blob, "CPU", options)
    compiled = CORE.compile_model(_read(graph.folder / ONNX_FILE, precision), "CPU", options)
    with suppress(OSError, StorageError):  # a folder that is read-only or full costs only those seconds
        blob = compiled.export_model().getvalue()
        publish(graph.folder / f"{kind}-{digest([blob])[:16]}.blob", blob)
    return compiled


@cache
def integer_kernel() -> str:
    """Return the name of the kernel that OpenVINO picks for an int8 matrix product, such as brgemm_avx512_I8.

    Unlike the CPU's flags, it tells which instructions are in use.
    """
    tokens, low, high = ops.parameter([16, 64], np.float32), np.float32(0), np.float32(1)
    weights = _dequantised(np.ones((64, 64), np.int8), np.full(1, 0.5, np.float32))
    products = ops.matmul(ops.fake_quantize(tokens, low, high, low, high, 256), weights, False, False)
    compiled = CORE.compile_model(openvino.Model([products], [tokens]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    layers = [layer.get_rt_info() for layer in compiled.get_runtime_model().get_ops()]
    return "".join(each["primitiveType"].astype(str) for each in layers if each["layerType"] == "FullyConnected")


def has_bfloat16() -> bool:
    """Tell whether the CPU has bfloat16, and oneDNN has not been told to keep to older instructions."""
    return "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES") and "avx512" in integer_kernel()


def _read(path: Path, precision: str) -> Any:
    """Read an ONNX file as an OpenVINO model, in the form that this CPU runs fastest."""
    model = with_fast_integers(CORE.read_model(path))
    return with_bfloat16_products(model) if precision == MIXED else model


def with_fast_integers(model: Any) -> Any:
    """Rewrite integer matrix products as convolutions, on a CPU where those are faster.

    With AVX2 alone, OpenVINO multiplies integer matrices at half the speed at which it convolves them.
    """
    if integer_kernel().startswith("jit_gemm"):
        for node in model.get_ordered_ops():
            if node.get_type_name() == "MatMul" and _are_integers(_source(node, 1)):
                node.output(0).replace(_as_convolution(node).output(0))
    return model


def with_bfloat16_products(model: Any) -> Any:
    """Move an int8 graph's few float products, which take a third of its time, to bfloat16.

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
    """Yield the nodes of each large float layer, and of each attention from its first product to its second."""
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
    """Tell whether weights come from DequantizeLinear, which is read as Multiply(Convert(integers), Reshape(steps))."""
    if weights.get_type_name() != "Multiply" or _source(weights, 0).get_type_name() != "Convert":
        return False
    return _source(weights, 0, 0).get_element_type() == openvino.Type.i8


def _as_convolution(product: Any) -> Any:
    """Rewrite a matrix product as a convolution. Each token becomes a picture of one pixel, so no value moves."""
    tokens = product.input_value(0)
    integers, steps = _source(product, 1, 0, 0).data, _source(product, 1, 1, 0).data
    inputs, outputs = integers.shape
    weights = _dequantised(integers.T[..., None, None].copy(), steps.reshape(-1, 1, 1, 1))
    pixels = ops.convolution(ops.reshape(tokens, [-1, inputs, 1, 1], False), weights, [1, 1], [0, 0], [0, 0], [1, 1])
    leading_sides = ops.gather(ops.shape_of(tokens), [*range(len(tokens.get_partial_shape()) - 1)], 0)
    return ops.reshape(pixels, ops.concat([leading_sides, ops.constant([outputs])], 0), False)


def _dequantised(integers: np.ndarray, steps: np.ndarray) -> Any:
    return ops.multiply(ops.convert(ops.constant(integers), np.float32), steps)


def _source(node: Any, *inputs: int) -> Any:
    """Return the node that is reached by going back along these inputs in turn."""
    for number in inputs:
        node = node.input_value(number).get_node()
    return node
