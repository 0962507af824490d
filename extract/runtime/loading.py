"""Choosing the runtime for a frozen model."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Any

from arca.cache.errors import ArcaError, unknown
from arca.cache.settings import VisionSettings
from arca.extract.runtime.framing import Framing
from arca.extract.runtime.graphs import ConversionError, graph_of, record_of
from arca.extract.runtime.machine import Cores, count_cores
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
    if _wants_graph(registry, settings, device):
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


def is_converted(registry: Registry, settings: VisionSettings, device: str) -> bool:
    """Tell whether `load_model` would find a graph at hand, and so need neither torch nor the model's own files."""
    record = _wants_graph(registry, settings, device) and record_of(registry, settings)
    return bool(record and not record.failure)


@contextmanager
def converting_meanwhile(registry: Registry, models: Sequence[VisionSettings], device: str) -> Iterator[None]:
    """Convert those of these models that need it, while the context loads another. A conversion uses one core."""

    def convert() -> None:
        for settings in lacking:
            with suppress(ArcaError, ConversionError, OSError):  # `load_model` tries again, and reports it
                graph_of(registry, settings)

    lacking = [each for each in models if _wants_graph(registry, each, device) and not record_of(registry, each)]
    if not lacking or count_cores() == 1:
        yield
        return
    for settings in lacking:
        registry.verified_path(settings)  # Downloads stay on this thread, where Ctrl-C reaches them.
    # As a daemon, it does not hold up a process that fails or is interrupted. The converter ends with that process.
    (thread := Thread(target=convert, daemon=True)).start()
    yield
    thread.join()


def _wants_graph(registry: Registry, settings: VisionSettings, device: str) -> bool:
    return device == "cpu" and _cpu_runtime() == "openvino" and registry.family_of(settings).converts


def _cpu_runtime() -> str:
    name = os.environ.get("ARCA_CPU_RUNTIME") or CPU_RUNTIMES[0]
    if name not in CPU_RUNTIMES:
        raise ArcaError(f"ARCA_CPU_RUNTIME: {unknown('runtime', name, CPU_RUNTIMES)}")
    return name
