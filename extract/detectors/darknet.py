"""YOLOv3's network (Redmon and Farhadi 2018) up to its heads: Darknet-53, then a feature pyramid.

Layers are declared in the order in which both weight files store them. Batch norm is folded in when they are loaded.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, leaky_relu_, max_pool2d

STRIDES, WIDTHS = (32, 16, 8), (1024, 512, 256)


class Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        return leaky_relu_(super().forward(x), 0.1)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x)


class SpatialPyramidPooling(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, *(max_pool2d(x, size, 1, size // 2) for size in (5, 9, 13))], 1)


class Scale(nn.Module):
    """One level of the pyramid, and the head that reads it."""

    def __init__(self, width: int, head: nn.Module | None, *, pooling: bool) -> None:
        super().__init__()
        half, is_coarsest = width // 2, width == WIDTHS[0]
        self.lateral = None if is_coarsest else Conv(width, half, 1)
        first = _bottleneck(width if is_coarsest else width + half, width)
        pooled = [Conv(width, half, 1), SpatialPyramidPooling()] if pooling else []
        self.trunk = nn.Sequential(*first, *pooled, *_bottleneck(4 * half if pooling else width, width))
        self.route, self.output = _bottleneck(width, width)
        self.head = head

    def forward(self, x: Tensor, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        """This scale's anchor features, and what it passes to the next."""
        if self.lateral:
            x = torch.cat([interpolate(self.lateral(coarser), scale_factor=2), x], 1)
        route = self.route(self.trunk(x))
        return self.output(route), route


class Darknet(nn.Module):
    def __init__(self, heads: list[nn.Module | None], *, pooling: bool) -> None:
        super().__init__()
        self.stem = nn.Sequential(Conv(3, 32, 3), _stage(64, 1), _stage(128, 2))
        self.stages = nn.ModuleList([_stage(256, 8), _stage(512, 8), _stage(1024, 4)])
        self.scales = nn.ModuleList(
            Scale(width, head, pooling=pooling and width == WIDTHS[0])
            for width, head in zip(WIDTHS, heads, strict=True)
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The anchor features at `STRIDES`, each [P, C, rows, columns]."""
        levels, maps, route = [self.stem(pixels)], [], None
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        for scale in self.scales:
            features, route = scale(levels.pop(), route)
            maps.append(features)
        return maps


def _bottleneck(inputs: int, width: int) -> list[nn.Module]:
    return [Conv(inputs, width // 2, 1), Conv(width // 2, width, 3)]


def _stage(width: int, blocks: int) -> nn.Module:
    return nn.Sequential(Conv(width // 2, width, 3, 2), *(Residual(*_bottleneck(width, width)) for _ in range(blocks)))
