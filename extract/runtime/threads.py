"""Keeping the libraries' own threads to one worker's share of the cores."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits


class ThreadLimits:
    """The limits hold for the whole process, and pools may close in any order. So the last to close lifts them all."""

    def __init__(self) -> None:
        self._lock, self._undo, self._pools = threading.RLock(), ExitStack(), 0

    @contextmanager
    def of(self, threads: int) -> Iterator[None]:
        """Left alone, NumPy and torch would each spread every worker's arithmetic over all cores."""
        with self._lock:
            if torch := sys.modules.get("torch"):  # threads that start from now on inherit its setting
                self._undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(threads)
            self._undo.enter_context(threadpool_limits(1, user_api="blas"))
            self._pools += 1
        try:
            yield
        finally:
            with self._lock:
                self._pools -= 1
                if not self._pools:
                    self._undo.close()


LIMITS = ThreadLimits()
