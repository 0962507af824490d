"""Choosing the runtime for a frozen model."""

import logging
import os
from typing import Any

from arca.cache.errors import ArcaError, unknown
from arca.cache.settings import VisionSettings
from arca.extract.runtime.framing import Framing
from arca.extract.runtime.graphs import ConversionError, graph_of
from arca.extract.runtime.machine import Cores
from arca.extract.sources import Registry

logger = logging.getLogger(__name__)

CPU_RUNTIMES = ("openvino", "pytorch")


def load_model(
    registry: Registry, settings: VisionSettings, device: str, cores: Cores, framing: Framing | None = None
) -> Any:
    """Load a detector or an expert: as an `OpenVinoModel` on a CPU if it converts, and else as a `TorchModel`.

    Either is called with photos, and yields a tuple of arrays for each: a detector's `Candidates` in the order of their
    fields, or an expert's grid. `framing` takes the place of a built-in model's own.
    """
    failure, is_built_in = None, registry.family_of(settings).converts
    if device == "cpu" and _cpu_runtime() == "openvino" and is_built_in:
        from arca.extract.runtime.openvino_model import OpenVinoModel

        try:
            return OpenVinoModel(graph_of(registry, settings), settings, cores, framing)
        except (ConversionError, RuntimeError) as error:  # OpenVINO raises the second for what it cannot compile
            failure = " ".join(str(error).split())

    import torch

    from arca.extract.runtime.torch_model import TorchModel

    network = registry.load(settings, torch.device(device))
    if framing:
        network.framing = framing
    model = TorchModel(network, settings, torch.device(device), is_built_in)
    if failure:  # only now, as loading has the better message for weights that are at fault
        logger.warning(f"{settings.name} runs in PyTorch, which is slower, as it was not converted ({failure}).")
    return model


def _cpu_runtime() -> str:
    name = os.environ.get("ARCA_CPU_RUNTIME") or CPU_RUNTIMES[0]
    if name not in CPU_RUNTIMES:
        raise ArcaError(f"ARCA_CPU_RUNTIME: {unknown('runtime', name, CPU_RUNTIMES)}")
    return name
