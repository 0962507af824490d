"""The `sweep` command: many fits on one cache, ranked."""

from arca.evaluate.sweeps.command import sweep

__all__ = ["sweep"]
