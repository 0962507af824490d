"""The processes of a torchrun job. Without torchrun there is one, and nothing here loads torch."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, wraps
from threading import Event, Thread
from typing import Any, Self

import numpy as np

from arca.cache.errors import ArcaError

FAILED = Event()  # set once a command has failed on this rank
TIMEOUT = timedelta(days=7)  # ranks wait while the leader surveys photos, or for a slower machine's share


@dataclass(frozen=True)
class Ranks:
    """This process's place among those of a torchrun job, and its means of talking to the others."""

    rank: int = 0
    count: int = 1

    @classmethod
    def from_torchrun(cls) -> Self:
        """Read this process's rank from torchrun's environment variables, without connecting to the others."""
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @classmethod
    @cache
    def joined(cls) -> Self:
        """Connect to the other ranks. A command does this first, as only then do they notice one rank's failure."""
        ranks = cls.from_torchrun()
        if ranks.count > 1:
            end_with_parent(os.getppid())
            ranks.communicate(_connect)
        return ranks

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, the leader, which alone holds locks, writes results and prints."""
        return self.rank == 0

    @property
    def bar_options(self) -> dict[str, Any]:
        """The options for tqdm that show a progress bar on the leader alone."""
        return {} if self.leads else {"disable": True}

    def from_leader[Value](self, value: Any) -> Any:
        """Return the leader's value on every rank (a broadcast)."""
        values: list[Any] = [value]
        self.communicate(lambda group: group.broadcast_object_list(values))
        return values[0]

    def deal[Value](self, items: Sequence[Value]) -> Sequence[Value]:
        """Return this rank's part of the leader's items (a scatter)."""
        own: list[Any] = [items]
        parts = [items[rank :: self.count] for rank in range(self.count)] if self.leads else None
        self.communicate(lambda group: group.scatter_object_list(own, parts))
        return own[0]

    def from_all[Value](self, items: Sequence[Value]) -> list[Value]:
        """Return the items of all ranks, joined in their order (an all-gather)."""
        parts: list[Any] = [items] * self.count
        self.communicate(lambda group: group.all_gather_object(parts, items))
        return [item for part in parts for item in part]

    def share(self, total: int) -> np.ndarray:
        """Return this rank's rows of a batch. All ranks get as many, so the last row may be repeated."""
        size = -(-total // self.count)
        return np.minimum(np.arange(size) + self.rank * size, total - 1)

    def communicate(self, exchange: Callable[[Any], object]) -> None:
        """Call `exchange` with torch.distributed, if there are other ranks."""
        if self.count == 1:
            return
        import torch.distributed as group

        try:
            exchange(group)
        except RuntimeError as error:
            raise ArcaError(f"Rank {self.rank} lost touch with another, whose message tells why. ({error})") from error


ALONE = Ranks()


def collective[**Arguments, Value](command: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Mark a command in which all ranks take part, so that its failure is known when the process ends."""

    @wraps(command)
    def noting_failure(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        try:
            return command(*arguments, **options)
        except BaseException:
            FAILED.set()
            raise

    return noting_failure


def _leave(group: Any) -> None:
    """Leave the process group at exit, unless this rank has failed.

    Under NCCL, leaving waits for the other ranks. After a failure they are waiting too, for this one's next step.
    """
    if not (FAILED.is_set() or hasattr(sys, "last_value")):  # Python sets the second for an uncaught exception
        group.destroy_process_group()


def _connect(group: Any) -> None:
    """Join the process group, and end this process if the job's rendezvous store disappears."""
    import torch

    if not group.is_initialized():
        has_nccl = group.is_nccl_available() and torch.cuda.is_available()
        group.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=TIMEOUT)
        atexit.register(_leave, group)
    # An extracting rank talks to no one until its share is done, so it would not notice that the job is gone.
    rendezvous = group.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    _end_unless(lambda: rendezvous.num_keys() >= 0)


@cache
def end_with_parent(parent: int) -> None:
    """End this process when its parent ends. A killed parent's workers would keep their locks and their memory."""
    _end_unless(lambda: os.getppid() == parent)


def _end_unless(is_alive: Callable[[], bool]) -> None:
    """Start a thread that calls `is_alive` every second, and ends the process once that is false."""

    def watch() -> None:
        with suppress(RuntimeError):
            while is_alive() and not exiting.wait(1):
                pass
        if not exiting.is_set():
            os._exit(1)

    exiting = Event()
    thread = Thread(target=watch, daemon=True)
    thread.start()
    atexit.register(thread.join, 5)
    atexit.register(exiting.set)  # runs first
