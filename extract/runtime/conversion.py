"""Exporting a network as an ONNX graph. `converter.py` runs this in a process of its own."""

from pathlib import Path

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from PIL import Image
from skimage import data
from torch import Tensor, nn

from arca.cache.errors import is_out_of_memory
from arca.cache.files import file_digest, publish
from arca.cache.settings import VisionSettings
from arca.extract.runtime.framing import Fitted
from arca.extract.runtime.graphs import ONNX_FILE, RECORD_FILE, GraphRecord
from arca.extract.runtime.network import Network, output_tensors
from arca.extract.runtime.openvino_model import run_in_float32
from arca.extract.runtime.quantisation import mark_for_export

# These come with scikit-image. They are in the public domain or under CC0.
CALIBRATION_PHOTOS = ["astronaut", "camera", "chelsea", "coffee", "rocket"]
LARGEST_ERROR = {"none": 0.001, "int8": 0.25}  # of a graph's output, relative to its mean size in PyTorch


class Flattened(nn.Module):
    """A wrapper that makes a network return a plain tuple, as the exporter wants."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor, *places: Tensor) -> tuple[Tensor, ...]:
        return output_tensors(self.network(pixels, *places))


def convert(network: Network, settings: VisionSettings, folder: Path) -> None:
    """Write the graph and its record. If the model is at fault, the record says so, and nobody tries again."""
    path = folder / ONNX_FILE
    try:
        export(network, settings, path)
    except Exception as error:  # the exporter's and the runtime's errors share no base
        if _may_pass(error):
            raise
        path.unlink(missing_ok=True)
        outcome = {"failure": f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]}
    else:
        outcome = {"onnx_sha256": file_digest(path)}
    record = GraphRecord(framing=network.framing, needs_float32=network.body() is None, **outcome)
    publish(folder / RECORD_FILE, record.model_dump_json(indent=1))


def _may_pass(error: BaseException | None) -> bool:
    """Tell whether an error is a lack of memory or disk, which is no fault of the model's. It may be wrapped."""
    return error is not None and (isinstance(error, OSError) or is_out_of_memory(error) or _may_pass(error.__cause__))


@torch.no_grad()
def export(network: Network, settings: VisionSettings, path: Path) -> None:
    """Export the network for one photo at a time, and check the graph on a photo of another shape."""
    network.freeze(settings.quantisation)
    photos = [Image.fromarray(getattr(data, name)()).convert("RGB") for name in CALIBRATION_PHOTOS]
    example, probe = photos[0].resize((640, 480)), photos[0].resize((320, 480))
    expected = output_tensors(network.run([probe]))
    if settings.quantisation == "int8" and (body := network.body()) is not None:
        mark_for_export(body, network.unquantised(), lambda: [network.run([photo]) for photo in photos])
    path.write_bytes(_to_onnx(network, example))
    for found, wanted in zip(run_in_float32(path, network.framing.inputs([probe])), expected, strict=True):
        # The median, as the least rounding can send a few of a detector's doubtful candidates elsewhere.
        error = np.median(np.abs(found - wanted.numpy()))
        if wanted.is_floating_point() and not error <= LARGEST_ERROR[settings.quantisation] * wanted.abs().mean():
            raise ValueError("the graph's output differs from PyTorch's")


def _to_onnx(network: Network, example: Image.Image) -> bytes:
    """Trace the network on one photo, and return the bytes of its ONNX file."""
    for module in network.modules():
        if set_attention := getattr(module, "set_attn_implementation", None):
            set_attention("eager")  # the fused attention exports with needless checks for NaN
    inputs = tuple(map(torch.from_numpy, network.framing.inputs([example])))
    any_shape = (dict.fromkeys([1, 2], torch.export.Dim.DYNAMIC),) if isinstance(network.framing, Fitted) else None
    # The runtime optimises the graph anyway.
    program = torch.onnx.export(Flattened(network).eval(), inputs, dynamic_shapes=any_shape, optimize=False)
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()
