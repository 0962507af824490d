"""Where to compute, and in which precision."""

import ctypes
import os
import platform
from collections.abc import Sequence

import torch

from arca.cache import ArcaError
from arca.cache.settings import VisionSettings
from arca.extract import int8
from arca.extract.ranks import Ranks

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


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


def for_speed(
    model: torch.nn.Module,
    settings: VisionSettings,
    device: torch.device,
    trainable: bool = False,
    unquantised: Sequence[torch.nn.Module] = (),
) -> torch.dtype:
    """Move a float32 vision model, in the form in which it runs fastest. Returns the dtype that its input needs."""
    dtype = torch.float32 if trainable else fastest_dtype(device)  # a small update would be lost in bfloat16
    if settings.quantisation == "int8" and not trainable:
        int8.quantise(model, device, unquantised)
        dtype = torch.float32 if int8.has_kernels(device) else dtype
    model.to(device, dtype)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return dtype


def fast_precision(device: torch.device) -> torch.autocast:
    """A context in which matrix products use the fastest dtype, while weights stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=fastest_dtype(device) == torch.bfloat16)


def reuse_freed_memory() -> None:
    """Have glibc keep freed tensors' memory. Given back, it is faulted in again at each step, for 15% of the time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
        for megabytes in (32, 128):  # before version 2.35 it refuses the second
            mallopt(M_MMAP_THRESHOLD, megabytes * 2**20)
