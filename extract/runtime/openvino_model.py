"""Running a graph on the CPU, in OpenVINO."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from arca.cache.errors import StorageError
from arca.cache.files import digest, publish
from arca.cache.settings import VisionSettings
from arca.extract.runtime.cpu_kernels import (
    CORE,
    has_bfloat16,
    integer_kernel,
    with_bfloat16_products,
    with_fast_integers,
)
from arca.extract.runtime.framing import Arrays
from arca.extract.runtime.graphs import ONNX_FILE, Graph
from arca.extract.runtime.machine import Cores

MIXED = "dynamic"  # OpenVINO's name for leaving each operation the precision that the graph gives it


class OpenVinoModel:
    """A compiled graph. Each of the workers runs it on a photo of its own, with its share of the cores."""

    takes_boxes = False  # a graph is given only photos

    def __init__(self, graph: Graph, settings: VisionSettings, cores: Cores) -> None:
        precision = "f32"
        if has_bfloat16() and not graph.record.needs_float32:
            precision = MIXED if settings.quantisation == "int8" else "bf16"
        options = {
            "INFERENCE_PRECISION_HINT": precision,
            "NUM_STREAMS": cores.workers,
            "INFERENCE_NUM_THREADS": cores.workers * cores.threads,
            "ENABLE_CPU_PINNING": False,  # every model, and every process, would take the same first cores
        }
        self.framing, self.compiled, self.own = graph.record.framing, _compile(graph, options), threading.local()

    def __call__(self, photos: Sequence[Image.Image]) -> Iterator[Arrays]:
        if not hasattr(self.own, "request"):
            self.own.request = self.compiled.create_infer_request()
        for photo in photos:
            yield tuple(column[0] for column in self.own.request.infer(self.framing.inputs([photo])).to_tuple())


def run_in_float32(path: Path, inputs: Arrays) -> Arrays:
    return CORE.compile_model(_read(path, "f32"), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs).to_tuple()


def _read(path: Path, precision: str) -> Any:
    model = with_fast_integers(CORE.read_model(path))
    return with_bfloat16_products(model) if precision == MIXED else model


def _compile(graph: Graph, options: dict[str, Any]) -> Any:
    """Compiling takes seconds, so the result is kept, for each kind of CPU that shares the folder.

    OpenVINO's own cache has no checksums, and lets one process read what another is still writing.
    """
    precision, cpu = options["INFERENCE_PRECISION_HINT"], CORE.get_property("CPU", "FULL_DEVICE_NAME")
    kind = digest([graph.record.onnx_sha256, precision, cpu, integer_kernel()])[:16]
    for path in graph.folder.glob(f"{kind}-*.blob"):
        with suppress(OSError, RuntimeError):
            if path.stem.endswith(digest([blob := path.read_bytes()])[:16]):
                return CORE.import_model(blob, "CPU", options)
    compiled = CORE.compile_model(_read(graph.folder / ONNX_FILE, precision), "CPU", options)
    with suppress(OSError, StorageError):  # a folder that is read-only or full costs only those seconds
        blob = compiled.export_model().getvalue()
        publish(graph.folder / f"{kind}-{digest([blob])[:16]}.blob", blob)
    return compiled
