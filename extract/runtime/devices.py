"""Where to compute, and in which precision."""

import os
import re

import torch

from arca.cache import ArcaError
from arca.extract.runtime.ranks import Ranks


def pick_device(name: str | None = None) -> torch.device:
    """Return the named device, or else CUDA if it is there, or else the CPU. Each torchrun rank takes its own GPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and torch.cuda.is_available() and Ranks.from_torchrun().count > 1:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        return _supported(torch.device("cuda", torch.cuda.current_device()))
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name not in available:
        raise ArcaError(f"The device '{name}' is not available here. Choose from: {', '.join(available)}.")
    return _supported(torch.device(name))


def _supported(device: torch.device) -> torch.device:
    """Return the device, or refuse a GPU for which torch has no kernels. torch lists it, and fails on first use."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list())) if device.type == "cuda" else []
    if not built:  # a CPU, or one of AMD's GPUs
        return device
    try:
        capability = torch.cuda.get_device_capability(device)
    except RuntimeError as error:  # such as a driver that is too old
        cause = str(error).splitlines()[0]
        raise ArcaError(f"The GPU cannot be used: {cause} Mend that, or use --device cpu.") from error
    for kind, major, minor in built:
        # Machine code serves later GPUs of its own generation, and PTX serves all later ones.
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return device
    versions = ", ".join(dict.fromkeys(f"{major}.{minor}" for _, major, minor in built))
    raise ArcaError(
        f"This GPU has the compute capability {capability[0]}.{capability[1]}, and torch {torch.__version__} was built "
        f"for {versions}. Install a build for it from https://pytorch.org, or use --device cpu."
    )


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware has it, and else float32. Emulated bfloat16 is many times slower."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        # The second test is false where torch has been told to keep to older instructions.
        has_instructions = torch.cpu.get_capabilities().get("avx512_bf16", False)
        native = has_instructions and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if native else torch.float32


def fast_precision(device: torch.device) -> torch.autocast:
    """Return a context in which matrix products use the fastest dtype, while weights stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=fastest_dtype(device) == torch.bfloat16)
