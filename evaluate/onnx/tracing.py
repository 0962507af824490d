"""Tracing a module as an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import opset20 as op
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn

OPSET = 20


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
            optimize=False,  # Beyond folding constants, that takes seconds and does what the runtime does anyway.
            verbose=False,
        )
        assert program
        fold_constants(program.model, onnx_shape_inference=True)
    save(program.model, path)


@_quiet()
def save(model: onnx_ir.Model, path: Path) -> None:
    """Save a graph so that it loads quickly: with few nodes, and its weights in a file that is mapped into memory."""
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # stack traces, with this machine's paths
    onnx_ir.save(model, path, external_data=f"{path.name}.data")


def _stable_sort(values: Any, *, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """Sort with ONNX's TopK, which keeps equal values in their order."""
    axes: Any = [dim]
    return op.TopK(values, op.Gather(op.Shape(values), axes), axis=dim, largest=descending, sorted=True)


def _hypot(first: Any, second: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(first, first), op.Mul(second, second)))
