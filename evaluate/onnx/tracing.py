"""Tracing a module as an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset20 as op
from torch import Tensor, nn

OPSET = 20


def trace(
    module: nn.Module,
    example: tuple[Any, ...],
    any_size: Mapping[Tensor, Sequence[int]],
    path: Path,
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> None:
    """Write the graph of a module, traced on an example. `any_size` lists the dimensions of its tensors that vary."""
    shapes = torch.export.ShapesCollection()
    for tensor, dimensions in any_size.items():
        shapes[tensor] = dict.fromkeys(dimensions, torch.export.Dim.DYNAMIC)
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            example,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=shapes.dynamic_shapes(module, example),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.sort.stable: _stable_sort, torch.ops.aten.hypot.default: _hypot},
            verbose=False,
        )
    assert program
    save(program.model, path)


def save(model: onnx_ir.Model, path: Path) -> None:
    """Save a graph with its weights in a file beside it, which the runtime maps into memory instead of parsing it."""
    ClearMetadataAndDocStringPass()(model)  # stack traces, with this machine's paths
    onnx_ir.save(model, path, external_data=f"{path.name}.data")


def _stable_sort(values: Any, *, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """Sort with ONNX's TopK, which keeps equal values in their order."""
    return op.TopK(values, op.Gather(op.Shape(values), [dim]), axis=dim, largest=descending, sorted=True)


def _hypot(first: Any, second: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(first, first), op.Mul(second, second)))


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's warnings, which are about its own workings."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
