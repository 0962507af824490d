"""The two file formats of shards, HDF5 and Zarr.

Both work in memory, so that writing, checksums and reading are the same code for both. It also keeps h5py away from
the disk, where a failed write would crash the process.
"""

from collections.abc import Callable
from importlib.util import find_spec
from io import BytesIO
from typing import Any, NamedTuple

import h5py
import numpy as np

from arca.cache.errors import ArcaError, unknown
from arca.cache.folders import SINGLE_FILE, Files
from arca.cache.tables import Table

Arrays = dict[str, np.ndarray]
ALL_CHUNKS: Any = {"write_empty_chunks": True}


class Format(NamedTuple):
    """A file format, as the functions that turn a table into files and those files back into arrays."""

    suffix: str
    encode: Callable[[Table], Files]
    decode: Callable[[Files], Arrays]
    locate: Callable[[Files, str], tuple[str, int]]  # the file and offset at which a lazy column's raw bytes begin


def _to_hdf5(table: Table) -> Files:
    content = BytesIO()
    with h5py.File(content, "w") as file:
        for name, array in table.arrays().items():
            file.create_dataset(name, data=array, track_times=False)
    return {SINGLE_FILE: content.getvalue()}


def _from_hdf5(files: Files) -> Arrays:
    with h5py.File(BytesIO(files[SINGLE_FILE])) as file:
        return {name: (data.astype("T") if data.dtype == object else data)[:] for name, data in file.items()}


def _locate_in_hdf5(files: Files, name: str) -> tuple[str, int]:
    with h5py.File(BytesIO(files[SINGLE_FILE])) as file:
        return SINGLE_FILE, file[name].id.get_offset()


def _to_zarr(table: Table) -> Files:
    import zarr

    buffers: dict[str, Any] = {}
    group = zarr.create_group(zarr.storage.MemoryStore(buffers))
    for name, array in table.arrays().items():
        # One chunk per array. Features hardly compress, and left raw, their rows can be read one by one.
        compressors: Any = None if name in table.LAZY_COLUMNS else "auto"
        chunks = tuple(max(1, side) for side in array.shape)
        group.create_array(name, data=array, chunks=chunks, compressors=compressors, config=ALL_CHUNKS)
    return {path: buffer.to_bytes() for path, buffer in buffers.items()}


def _from_zarr(files: Files) -> Arrays:
    import zarr
    from zarr.buffer.cpu import Buffer

    store = zarr.storage.MemoryStore({path: Buffer.from_bytes(content) for path, content in files.items()})
    return {name: np.asarray(array[:]) for name, array in zarr.open_group(store, mode="r").arrays()}


def _locate_in_zarr(files: Files, name: str) -> tuple[str, int]:
    return next(path for path in files if path.startswith(f"{name}/c/")), 0


FORMATS = {
    "hdf5": Format(".h5", _to_hdf5, _from_hdf5, _locate_in_hdf5),
    "zarr": Format(".zarr", _to_zarr, _from_zarr, _locate_in_zarr),
}


def shard_format(store: str) -> Format:
    """Look up a format by the name that `--store` takes, and check that its library is installed."""
    if store not in FORMATS:
        raise unknown("store", store, FORMATS)
    if store == "zarr" and not find_spec("zarr"):
        raise ArcaError("A Zarr cache needs the zarr package: pip install 'zarr>=3.1'")
    return FORMATS[store]
