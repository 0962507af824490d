"""Reading pickles and torch files as plain data. Neither can name a function to run."""

import pickle
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from arca.extract.runtime.old_torch_files import OLD_TORCH, load_old_torch_file


class _DataOnly(pickle.Unpickler):
    """An unpickler that refuses every class and function."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is read")


def load_pickle(path: Path) -> Any:
    """Read a pickle that holds only lists, dicts, strings and numbers."""
    with path.open("rb") as file:
        return _DataOnly(file, encoding="utf-8", errors="replace").load()  # the encoding is of Python 2's strings


def load_tensors(path: Path) -> Any:
    """Read what `torch.save` wrote, if that is only plain data, tensors and NumPy's numbers."""
    with path.open("rb") as file:
        if file.read(len(OLD_TORCH)) == OLD_TORCH:
            return load_old_torch_file(path)

    import torch

    builders = {"_reconstruct": np.zeros(0).__reduce__()[0], "scalar": np.float64().__reduce__()[0]}
    allowed: list[Any] = [np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "bBhHiIlLqQefd")]
    for core in ("core", "_core"):  # NumPy 1 and 2
        allowed += [(builder, f"numpy.{core}.multiarray.{name}") for name, builder in builders.items()]
    with torch.serialization.safe_globals(allowed):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # torch's message advises turning the protection off
            raise pickle.UnpicklingError("it is damaged, or holds more than plain data") from None
