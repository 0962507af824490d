"""All that is learned from the examples. It is small, so it is kept as text in the settings and goes where they go."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, get_type_hints

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from arca.cache import ArcaError
from arca.extract.examples.crops import CropHead
from arca.extract.examples.outlines import OutlineHead
from arca.extract.examples.patches import PatchHead


class Heads(NamedTuple):
    """The learned part of each stage."""

    patches: PatchHead
    outlines: OutlineHead
    crops: CropHead

    def to_text(self) -> str:
        """Return a safetensors file in base64."""
        return b64encode(save(dict(_arrays(self, "heads")))).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            return _build(cls, load(b64decode(text)), "heads")
        except (KeyError, SafetensorError, ValueError) as error:
            raise ArcaError("What the detector learned from its examples is damaged. Extract again.") from error


def _arrays(part: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays in nested named tuples, each under its dotted name."""
    if isinstance(part, np.ndarray):
        yield name, np.ascontiguousarray(part, np.float32)
    else:
        for field, value in part._asdict().items():
            yield from _arrays(value, f"{name}.{field}")


def _build(kind: Any, arrays: dict[str, np.ndarray], name: str) -> Any:
    if kind is np.ndarray:
        return arrays[name]
    return kind(*(_build(each, arrays, f"{name}.{field}") for field, each in get_type_hints(kind).items()))
