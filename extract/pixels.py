"""Photos as a model's input. The stock processors crop, or pad to the batch, which would move boxes and features."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from arca.extract.sources import PREPROCESSOR, read_json

Statistics = tuple[Sequence[float], Sequence[float]]  # each channel's mean and standard deviation
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
UNNORMALISED = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


def fitted_size(photo: Image.Image, long_side: int, multiple: int = 1) -> tuple[int, int]:
    """The photo's shape at this long side, with both sides rounded to a multiple, such as a patch's size."""
    width, height = (multiple * max(1, round(side * long_side / max(photo.size) / multiple)) for side in photo.size)
    return width, height


class Pixels:
    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device, dtype: torch.dtype) -> None:
        self.mean, self.std = (255 * torch.tensor(values, device=device) for values in (mean, std))
        self.device, self.dtype = device, dtype

    @classmethod
    def for_checkpoint(cls, folder: Path, device: torch.device, dtype: torch.dtype) -> Self:
        config = read_json(folder / PREPROCESSOR)
        statistics = config.get("image_mean", IMAGENET[0]), config.get("image_std", IMAGENET[1])
        mean, std = statistics if config.get("do_normalize", True) else UNNORMALISED
        return cls(mean, std, device, dtype)

    def __call__(self, photos: Sequence[Image.Image], size: tuple[int, int]) -> Tensor:
        """[P, 3, height, width]: whole photos, resized to this width and height."""
        resized = np.array([photo.resize(size, Image.Resampling.BILINEAR) for photo in photos])
        pixels = (torch.from_numpy(resized).to(self.device) - self.mean) / self.std
        return pixels.to(self.dtype).permute(0, 3, 1, 2)


class Letterbox(NamedTuple):
    """A photo's place on a square canvas."""

    side: int
    size: tuple[int, int]
    corner: tuple[int, int]

    @classmethod
    def around(cls, photo: Image.Image, side: int, *, centred: bool) -> Self:
        width, height = fitted_size(photo, side)
        return cls(side, (width, height), ((side - width) // 2, (side - height) // 2) if centred else (0, 0))

    def apply(self, photo: Image.Image, grey: int) -> Image.Image:
        canvas = Image.new("RGB", (self.side, self.side), (grey, grey, grey))
        canvas.paste(photo.resize(self.size, Image.Resampling.BILINEAR), self.corner)
        return canvas

    def undo(self, boxes_xyxy: Tensor) -> Tensor:
        """From the canvas's pixels to fractions of the photo."""
        return (boxes_xyxy - boxes_xyxy.new_tensor(self.corner * 2)) / boxes_xyxy.new_tensor(self.size * 2)
