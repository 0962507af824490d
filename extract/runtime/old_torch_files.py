"""Reading what `torch.save` wrote before PyTorch 1.6, such as TransVG's annotations.

torch itself reads these files only if it may run their code. One holds five pickles: three of header, the content, and
the keys of its tensors' storages. Each storage follows, as its length and its bytes.
"""

import pickle
from collections import OrderedDict
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

OLD_TORCH = b"\x80\x02\x8a\n"  # the bytes that such a file starts with
HEADER_PICKLES, LENGTH_BYTES = 3, 8
STORAGE_TYPES = {"Half": "<f2", "Float": "<f4", "Double": "<f8", "Int": "<i4", "Long": "<i8", "Byte": "u1", "Bool": "?"}
# Python 2's strings are text or an array's bytes. Decoded like this, the bytes can be had back.
ENCODING, ERRORS = "utf-8", "surrogateescape"


def load_old_torch_file(path: Path) -> Any:
    """Read plain data and tensors. NumPy's arrays and numbers come as Python's lists and numbers."""
    storages: dict[str, np.ndarray] = {}
    with path.open("rb") as file:
        *_, content, keys = (_Unpickler(file, storages).load() for _ in range(HEADER_PICKLES + 2))
        for storage in map(storages.pop, keys):
            if len(file.read(LENGTH_BYTES)) + file.readinto(storage.data) < LENGTH_BYTES + storage.nbytes:
                raise EOFError
    if storages:
        raise pickle.UnpicklingError("it lacks some tensors' values")
    return content


class _NumberType:
    """The stand-in for NumPy's dtype. The real one would let a file pass any bytes off as pointers to objects."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "iuf":
            raise pickle.UnpicklingError(f"it has an array of {self.dtype}, and only plain data is read")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])

    def numbers(self, content: bytes | str) -> np.ndarray:
        return np.frombuffer(content.encode(ENCODING, ERRORS) if isinstance(content, str) else content, self.dtype)


class _Array(list[Any]):
    """The stand-in for NumPy's array."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, number_type, is_fortran, content = state
        self[:] = number_type.numbers(content).reshape(shape, order="F" if is_fortran else "C").tolist()


def _tensor(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> Any:
    """Return a view of a storage, whose values are read later. torch checks that it lies within the storage."""
    import torch

    return torch.from_numpy(storage).as_strided(shape, strides, offset)


STAND_INS: dict[str, Any] = {
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how this protocol spells bytes
    "collections.OrderedDict": lambda *items: OrderedDict(*items),
    "numpy.dtype": _NumberType,
    "numpy.ndarray": None,  # only ever an argument of `_reconstruct`
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda number_type, content: number_type.numbers(content).item(),
    "torch._utils._rebuild_tensor_v2": _tensor,
    **{f"torch.{name}Storage": code for name, code in STORAGE_TYPES.items()},
}


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports nothing, and notes the storages that the content needs."""

    def __init__(self, file: BufferedReader, storages: dict[str, np.ndarray]) -> None:
        super().__init__(file, encoding=ENCODING, errors=ERRORS)
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        try:
            return STAND_INS[f"{module}.{name}".replace("numpy._core", "numpy.core")]  # NumPy 2 renamed it
        except KeyError:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is read") from None

    def persistent_load(self, reference: Any) -> np.ndarray:
        match reference:
            case ("storage", str(code), key, _, int(length), None) if code in STORAGE_TYPES.values():
                return self.storages.setdefault(key, np.zeros(length, code))
        raise pickle.UnpicklingError("it is damaged, or holds more than plain data")
