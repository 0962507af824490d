"""The process in which a model is converted. It reads its order from stdin.

The exporter takes over a gigabyte, changes PyTorch's global state and is loud, and none of that should reach the
program that wants the graph.
"""

import gc
import os
import pickle
import sys
from pkgutil import resolve_name

from arca.extract.runtime.ranks import end_with_parent

# Importing and tracing make millions of objects that last. Searching them for garbage would take a fifth of the time.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    end_with_parent(os.getppid())
    runner, source, settings, folder = pickle.load(sys.stdin.buffer)

    import torch

    from arca.extract.runtime.conversion import convert

    convert(resolve_name(runner)(source, settings, torch.device("cpu")), settings, folder)
    gc.freeze()  # which spares the last search, at exit


if __name__ == "__main__":
    main()
