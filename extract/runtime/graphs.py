"""The user's folder of converted models. Each is converted once, by whichever process needs it first."""

import json
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Self

from filelock import AcquireReturnProxy, FileLock, Timeout
from tqdm import tqdm

from arca.cache.files import digest
from arca.cache.records import Record
from arca.cache.settings import VisionSettings
from arca.extract.runtime.framing import Framing
from arca.extract.runtime.keeping import remembered_digest, roots
from arca.extract.sources import Registry

logger = logging.getLogger(__name__)

ONNX_FILE, RECORD_FILE = "graph.onnx", "graph.json"
LIBRARIES = ("onnxscript", "openvino", "timm", "torch", "transformers")


class ConversionError(Exception):
    """There is no graph of a model, which therefore runs in PyTorch."""


class GraphRecord(Record):
    """The record beside a graph's ONNX file says how to run it. It is written last."""

    framing: Framing
    needs_float32: bool
    onnx_sha256: str = ""
    failure: str = ""  # why the model does not convert

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / RECORD_FILE).read_bytes())


class Graph(NamedTuple):
    """A graph is a model that was converted to ONNX, in a folder of its own."""

    folder: Path
    record: GraphRecord

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return the graph in this folder, or None if it is absent or damaged."""
        with suppress(OSError, ValueError):
            record = GraphRecord.read(folder)
            if record.failure or record.onnx_sha256 == remembered_digest(folder / ONNX_FILE):
                return cls(folder, record)
        return None


def graph_of(registry: Registry, settings: VisionSettings) -> Graph:
    """Return the model's graph, and convert it first if that has not been done before."""
    for folder in _folders(registry, settings):
        if graph := Graph.read(folder) or _convert_once(registry, settings, folder):
            if graph.record.failure:
                raise ConversionError(f"{graph.record.failure}; to try again, delete {folder}")
            return graph
    raise ConversionError("there is no folder to keep it in; name one in ARCA_GRAPHS")


def record_of(registry: Registry, settings: VisionSettings) -> GraphRecord | None:
    """Return the outcome of the model's conversion, if there has been one. The graph itself is not checked."""
    for folder in _folders(registry, settings):
        with suppress(OSError, ValueError):
            return GraphRecord.read(folder)
    return None


def _folders(registry: Registry, settings: VisionSettings) -> Iterator[Path]:
    """Yield the folders in which the model's graph may be. Their name has a digest of all that decides it."""
    made_from = settings.model_dump(include={"family", "weights_sha256", "size", "quantisation"})
    made_from["is_grid"] = bool(getattr(settings, "cells", 0))  # timm's input then has another size
    key = digest([registry.family_of(settings).runner, json.dumps(made_from, sort_keys=True), _converter()])
    return (root / f"{settings.family.replace(':', '-')}-{key[:16]}" for root in roots())


@cache
def _converter() -> str:
    """Return a digest of the code and the libraries that make a graph."""
    package = Path(__file__).parents[1]
    sources = sorted(path for part in ("detectors", "experts", "runtime") for path in (package / part).glob("*.py"))
    return digest([*map(Path.read_bytes, sources), *map(version, LIBRARIES)])


def _convert_once(registry: Registry, settings: VisionSettings, folder: Path) -> Graph | None:
    """Convert the model, unless another process does so first. Returns None if the folder cannot be written."""
    source = registry.verified_path(settings)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _acquire(FileLock(folder / ".lock"), settings.name)
    except OSError:
        return None
    with lock:
        if graph := Graph.read(folder):  # another process was first
            return graph
        logger.info(f"Converting {settings.name} for the CPU. This happens once, and is kept in {folder.parent}.")
        last_line = _run_converter((registry.family_of(settings).runner, source, settings, folder), settings.name)
        if graph := Graph.read(folder):
            return graph
        (folder / ONNX_FILE).unlink(missing_ok=True)  # a full disk needs the room
        raise ConversionError(last_line)


def _acquire(lock: FileLock, name: str) -> AcquireReturnProxy:
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        logger.info(f"Waiting for another process to convert {name}.")
        return lock.acquire()


def _run_converter(arguments: tuple[object, ...], name: str) -> str:
    """Run `converter.py`, with a clock on the screen. Returns the last line that it printed."""
    command = [sys.executable, "-P", "-m", "arca.extract.runtime.converter"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    message: bytes | None = pickle.dumps(arguments)
    with (
        subprocess.Popen(command, env=environment, **pipes) as process,  # type: ignore[call-overload]
        tqdm(desc=f"converting {name}", bar_format="{desc}: {elapsed}", leave=False) as clock,
    ):
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    lines = process.communicate(message, timeout=1)[0].decode(errors="replace").strip().splitlines()
                    return lines[-1] if process.returncode > 0 and lines else "its conversion was killed"
                message = None
                clock.refresh()
        finally:
            process.kill()
