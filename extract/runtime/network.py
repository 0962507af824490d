"""A frozen model as one PyTorch module, from a photo's bytes to its results. PyTorch runs it, and exports it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn

from arca.cache.settings import Quantisation
from arca.extract.runtime.framing import Framing
from arca.extract.runtime.pretrained import fold_batch_norms
from arca.extract.runtime.quantisation import round_weights
from arca.extract.sources import read_preprocessing

Statistics = tuple[Sequence[float], Sequence[float]]  # each channel's mean and standard deviation
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
UNNORMALISED = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


class Normalise(nn.Module):
    """Turns [P, height, width, 3] bytes into a model's [P, 3, height, width] input."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.dtype = torch.float32
        for name, values in [("mean", mean), ("std", std)]:
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)

    @classmethod
    def for_checkpoint(cls, folder: Path) -> Self:
        config = read_preprocessing(folder)
        statistics = config.get("image_mean", IMAGENET[0]), config.get("image_std", IMAGENET[1])
        return cls(*statistics if config.get("do_normalize", True) else UNNORMALISED)

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std).to(self.dtype)


class Network(nn.Module):
    """The base of the built-in detectors and experts. It starts in float32, and `forward` takes `framing.inputs`."""

    model: Any
    framing: Framing
    normalise: Normalise

    def body(self) -> nn.Module | None:
        """The part that may compute in less than float32."""
        return self.model

    def unquantised(self) -> list[nn.Module]:
        """The parts of the body that 8 bits do not suffice for."""
        return []

    def run(self, photos: Sequence[Image.Image]) -> Any:
        device = self.normalise.mean.device
        return self(*(torch.from_numpy(array).to(device) for array in self.framing.inputs(photos)))

    def freeze(self, quantisation: Quantisation) -> None:
        """Give the body the weights that it has in every runtime and on every device."""
        if (body := self.body()) is not None:
            fold_batch_norms(body)
            if quantisation == "int8":
                round_weights(body, self.unquantised())

    def lay_out(self, dtype: torch.dtype) -> None:
        """Put the body in the form in which PyTorch runs it fastest."""
        if (body := self.body()) is not None:
            self.normalise.dtype = dtype
            for layer in body.to(dtype).modules():
                if isinstance(layer, nn.Conv2d):
                    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)


def columns(results: Tensor | Sequence[Tensor | None]) -> tuple[Tensor, ...]:
    """The tensors in an expert's grid or a detector's `Candidates`."""
    return (results,) if isinstance(results, Tensor) else tuple(each for each in results if each is not None)


def within_photo(boxes_xyxy: Tensor, places_xywh: Tensor) -> Tensor:
    """Turn [P, N, 4] boxes in a `Letterboxed` square's pixels into fractions of the photo."""
    corners, sides = places_xywh[:, None, :2], places_xywh[:, None, 2:]
    return (boxes_xyxy - corners.repeat(1, 1, 2)) / sides.repeat(1, 1, 2)
