"""What the machine offers. Nothing here loads torch unless it has to, as that takes longer than a dozen photos."""

import ctypes
import os
import platform
from pathlib import Path
from typing import NamedTuple, Self

from arca.extract.runtime.ranks import Ranks

MAX_WORKERS = 8  # beyond this they would queue for the interpreter
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


class Cores(NamedTuple):
    """The division of this process's cores into workers and their threads."""

    workers: int  # the photos that are worked on at once
    threads: int  # for each of them

    @classmethod
    def for_one_photo(cls) -> Self:
        return cls(1, count_cores())

    @classmethod
    def for_many_photos(cls) -> Self:
        """Give each core its own photo where possible: none waits for another, and decoding overlaps the models."""
        count = count_cores()
        threads = -(-count // MAX_WORKERS)
        return cls(count // threads, threads)


def count_local_ranks() -> int:
    """Count the ranks that torchrun started on this machine. Without torchrun there is one."""
    return int(os.environ["LOCAL_WORLD_SIZE"]) if Ranks.from_torchrun().count > 1 else 1


def count_cores() -> int:
    """Count the physical cores that this process may use, or return what OMP_NUM_THREADS says.

    torchrun sets that variable to 1, which would leave one thread to decode all of a GPU's photos. Its ranks share
    their machine's cores equally instead.
    """
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    ranks_here = count_local_ranks()
    if asked.isdecimal() and int(asked) > (1 if ranks_here > 1 else 0):
        return int(asked)
    return max(1, cpu_count(only_physical_cores=True) // ranks_here)


def device_name(name: str | None) -> str:
    """Return the name of the device that `pick_device` would pick, without loading torch if that is plainly the CPU."""
    if name == "cpu" or not (name or _has_gpu_driver()):
        return "cpu"
    from arca.extract.runtime.devices import pick_device

    return str(pick_device(name))


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        # torch calls AMD's GPUs "cuda" too. These are their devices on Linux and in WSL.
        return os.name == "nt" or Path("/dev/kfd").exists() or Path("/dev/dxg").exists()
    return True


def reuse_freed_memory() -> None:
    """Have glibc keep freed tensors' memory. Given back, it is faulted in again at each step, for 15% of the time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
        for megabytes in (32, 128):  # before version 2.35 it refuses the second
            mallopt(M_MMAP_THRESHOLD, megabytes * 2**20)
