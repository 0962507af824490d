"""Where to compute, and in which precision."""

import os

import torch

from arca.cache import ArcaError
from arca.extract.ranks import Ranks


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA if it is there, or else the CPU. Each of torchrun's ranks takes its own GPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and torch.cuda.is_available() and Ranks.from_torchrun().count > 1:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        return torch.device("cuda", torch.cuda.current_device())
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name not in available:
        raise ArcaError(f"The device '{name}' is not available here. Choose from: {', '.join(available)}.")
    return torch.device(name)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        # The second test is false where torch has been told to keep to older instructions.
        has_instructions = torch.cpu.get_capabilities().get("avx512_bf16", False)
        native = has_instructions and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if native else torch.float32


def fast_precision(device: torch.device) -> torch.autocast:
    """A context in which matrix products use the fastest dtype, while weights stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=fastest_dtype(device) == torch.bfloat16)
