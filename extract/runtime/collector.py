"""Keeping Python's cycle collector from searching in vain."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import lazy_loader


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Pause the collector. It would spend a third of the time searching millions of rows, or all of torch, in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """Import large libraries in this context. Their objects are never garbage, and go unsearched."""
    with without_cycle_collection():
        yield
        # This puts all objects into the oldest generation. They would otherwise be searched twice on their way there.
        gc.freeze()
        gc.unfreeze()


def skip_last_collection() -> None:
    """Call this at exit, or else Python searches all of torch for garbage, for half a second.

    PyTorch's compiler imports triton, which would report all that is left uncollected as a leak.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def attach_lazily(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for a package that imports each name of its stub on first use."""
    load, names, exported = lazy_loader.attach_stub(package, file)
    return cache(importing()(load)), names, exported
