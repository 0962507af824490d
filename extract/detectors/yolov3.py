"""YOLOv3 (Redmon and Farhadi 2018) as a detector: its network, the readers of its two weight files, and its heads.

Each cell is a candidate, with the box of its most confident prior and the features of all scales. Layers are declared
in the order in which both weight files store them. Batch norm is folded in when they are loaded.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate, leaky_relu_, max_pool2d
from torch.nn.utils import fuse_conv_bn_weights
from torchvision.ops import DeformConv2d, box_convert

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings
from arca.extract.coco import CLASSES
from arca.extract.detectors import DARKNET_HEADER_BYTES, yolo_refusal
from arca.extract.detectors.base import Candidates, DetectorNetwork
from arca.extract.runtime.framing import Letterboxed
from arca.extract.runtime.network import IMAGENET, UNNORMALISED, Normalise, within_photo
from arca.extract.runtime.unpickling import load_tensors

STRIDES, WIDTHS = (32, 16, 8), (1024, 512, 256)
REFCLIP_HEAD = "module_list.19."  # the prefix of the head's weights in RefCLIP's file

Priors = Sequence[tuple[int, int]]  # widths and heights in the input's pixels
DARKNET_PRIORS = ([(116, 90), (156, 198), (373, 326)], [(30, 61), (62, 45), (59, 119)], [(10, 13), (16, 30), (33, 23)])
REFCLIP_PRIORS = [(116, 90), (156, 198), (121, 240), (128, 128)]
VALUES, OBJECTNESS = 5 + len(CLASSES), 4  # per prior: the box, objectness, then the classes
PADDING_GREY = 127


class Conv(nn.Conv2d):
    """A convolution and a leaky ReLU. The batch norm between them is folded into its weights."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        return leaky_relu_(super().forward(x), 0.1)


class Residual(nn.Sequential):
    """Some layers with a shortcut around them."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x)


class SpatialPyramidPooling(nn.Module):
    """This layer joins a map with its max-pooled copies, at three window sizes."""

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
        """Return this scale's anchor features, and the map that it passes to the next."""
        if self.lateral:
            x = torch.cat([interpolate(self.lateral(coarser), scale_factor=2), x], 1)
        route = self.route(self.trunk(x))
        return self.output(route), route


class Darknet(nn.Module):
    """YOLOv3's network: Darknet-53, then a feature pyramid. It holds the heads, but does not run them."""

    def __init__(self, heads: list[nn.Module | None], *, pooling: bool) -> None:
        super().__init__()
        self.stem = nn.Sequential(Conv(3, 32, 3), _stage(64, 1), _stage(128, 2))
        self.stages = nn.ModuleList([_stage(256, 8), _stage(512, 8), _stage(1024, 4)])
        self.scales = nn.ModuleList(
            Scale(width, head, pooling=pooling and width == WIDTHS[0])
            for width, head in zip(WIDTHS, heads, strict=True)
        )

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the anchor features at `STRIDES`, each [P, C, rows, columns]."""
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


def load_darknet(network: nn.Module, path: Path) -> None:
    """Load Darknet's file, which is bare floats: for each convolution, its batch norm or bias, then its kernel."""
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    sizes = [((4 if isinstance(each, Conv) else 1) * each.out_channels, each.weight.numel()) for each in convolutions]
    values = torch.from_numpy(np.fromfile(path, "<f4", offset=DARKNET_HEADER_BYTES))
    parts = values.split([size for pair in sizes for size in pair])
    for layer, before, kernel in zip(convolutions, parts[::2], parts[1::2], strict=True):
        if isinstance(layer, Conv):
            bias, gain, mean, variance = before.chunk(4)
            _fold(layer, kernel.view_as(layer.weight), (mean, variance, gain, bias), epsilon=1e-6)
        else:
            layer.load_state_dict({"weight": kernel.view_as(layer.weight), "bias": before}, assign=True)


def load_refclip(network: nn.Module, head: nn.Module, path: Path) -> None:
    """Load RefCLIP's PyTorch checkpoint into the network and its one head."""
    try:
        state = load_tensors(path)
        suffix = "batch_norm.running_mean"
        layers = sorted((key.removesuffix(suffix) for key in state if key.endswith(suffix)), key=_numbers)
        for layer, prefix in zip((each for each in network.modules() if isinstance(each, Conv)), layers, strict=True):
            norm = [state[f"{prefix}batch_norm.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
            _fold(layer, state[f"{prefix}conv.weight"], norm, epsilon=1e-5)
        head_state = {".".join(key.split(".")[-2:]): state[key] for key in state if key.startswith(REFCLIP_HEAD)}
        head.load_state_dict(head_state, assign=True)
    except Exception as error:  # a foreign file can fail in any way
        raise yolo_refusal(path, "is cut off, or is not RefCLIP's YOLOv3") from error


def _fold(layer: nn.Module, kernel: Tensor, norm: Sequence[Tensor], epsilon: float) -> None:
    """Give a convolution its kernel, with the batch norm's mean, variance, gain and bias folded in."""
    mean, variance, gain, bias = norm
    weight, bias = fuse_conv_bn_weights(kernel, None, mean, variance, epsilon, gain, bias)
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)


def _numbers(key: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", key)]


def decode(logits: Tensor, priors: Priors, stride: int) -> Tensor:
    """Decode a head's [P, priors, VALUES, rows, columns] logits into [P, cells, priors, VALUES].

    The values are the box as cx, cy, w, h in pixels, the objectness, and the classes' probabilities.
    """
    rows, columns = (torch.arange(side, device=logits.device) for side in logits.shape[-2:])
    logits = logits.flatten(3).permute(0, 3, 1, 2)
    centres = stride * (logits[..., :2].sigmoid() + torch.cartesian_prod(rows, columns).flip(1)[:, None])
    return torch.cat([centres, logits[..., 2:4].exp() * logits.new_tensor(priors), logits[..., 4:].sigmoid()], -1)


class PlainHead(nn.Module):
    """Darknet's head, which is a single convolution."""

    def __init__(self, width: int, priors: Priors, stride: int) -> None:
        super().__init__()
        self.priors, self.stride = priors, stride
        self.conv = nn.Conv2d(width, len(priors) * VALUES, 1)

    def forward(self, features: Tensor) -> Tensor:
        return decode(self.conv(features).unflatten(1, (-1, VALUES)), self.priors, self.stride)


class GuidedHead(nn.Module):
    """RefCLIP's head, in which a first guess at each prior's size steers a deformable convolution.

    Its layers are named as in the weight file.
    """

    def __init__(self, width: int, priors: Priors, stride: int) -> None:
        super().__init__()
        self.priors, self.stride, count = priors, stride, len(priors)
        self.guide_wh = nn.Conv2d(width, 2 * count, 1)
        self.conv_offset = nn.Conv2d(2 * count, 2 * 9 * count, 1, groups=count)
        self.dconv = DeformConv2d(width, width, 3, padding=1)
        self.conv = nn.Conv2d(width, count * VALUES, 1)

    def forward(self, features: Tensor) -> Tensor:
        guide = self.guide_wh(features)
        logits = self.conv(self.dconv(features, self.conv_offset(guide))).unflatten(1, (-1, VALUES))
        logits[:, :, 2:4] += guide.unflatten(1, (-1, 2))
        return decode(logits, self.priors, self.stride)


class Yolo(DetectorNetwork):
    """The base of both YOLOv3 detectors, which turns the heads' outputs into candidates."""

    def __init__(self, model: Darknet, normalise: Normalise, settings: DetectorSettings, device: torch.device) -> None:
        super().__init__()
        if settings.size % STRIDES[0]:
            raise ArcaError(f"YOLOv3 needs a --size that is a multiple of {STRIDES[0]}, not {settings.size}.")
        self.model, self.normalise = model, normalise
        self.framing = Letterboxed(side=settings.size, centred=True, grey=PADDING_GREY)
        self.heads = [layer for layer in model.modules() if isinstance(layer, PlainHead | GuidedHead)]
        self.to(device).requires_grad_(False)

    def body(self) -> nn.Module:
        return nn.ModuleList(layer for layer in self.model.modules() if isinstance(layer, Conv))

    def scales(self, inputs: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return each scale's features, and each head's decoded output."""
        maps = [features.float() for features in self.model(inputs)]
        return maps, [head(features) for head, features in zip(self.heads, maps, strict=False)]

    def forward(self, pixels: Tensor, places_xywh: Tensor) -> Candidates:
        maps, outputs = self.scales(self.normalise(pixels))
        features = torch.cat([_all_scales(maps, like=own) for own in maps[: len(outputs)]], 1)
        cells = torch.cat(outputs, 1)
        best = cells.take_along_dim(cells[..., OBJECTNESS].argmax(2)[..., None, None], 2)[:, :, 0]
        boxes_xyxy = within_photo(box_convert(best[..., :4], "cxcywh", "xyxy"), places_xywh)
        return Candidates(features, boxes_xyxy, self.objectness(cells[..., OBJECTNESS]), best[..., 5:].argmax(-1))

    def objectness(self, of_priors: Tensor) -> Tensor:
        """Combine the objectness of a cell's priors into that of the cell."""
        return of_priors.amax(-1)


class DarknetYolo(Yolo):
    """YOLOv3 with Darknet's weights. All three heads propose, since each knows objects of its own size only."""

    def __init__(self, path: Path, settings: DetectorSettings, device: torch.device) -> None:
        with torch.device("meta"):
            network = Darknet(list(map(PlainHead, WIDTHS, DARKNET_PRIORS, STRIDES, strict=True)), pooling=False)
        load_darknet(network, path)
        super().__init__(network, Normalise(*UNNORMALISED), settings, device)


class RefClipYolo(Yolo):
    """YOLOv3 with RefCLIP's weights. As there, only the coarsest head proposes, and a cell's priors are averaged."""

    def __init__(self, path: Path, settings: DetectorSettings, device: torch.device) -> None:
        with torch.device("meta"):
            head = GuidedHead(WIDTHS[0], REFCLIP_PRIORS, STRIDES[0])
            network = Darknet([head, None, None], pooling=True)
        load_refclip(network, head, path)
        super().__init__(network, Normalise(*IMAGENET), settings, device)

    def objectness(self, of_priors: Tensor) -> Tensor:
        return of_priors.mean(-1)


def _all_scales(maps: Sequence[Tensor], like: Tensor) -> Tensor:
    """Resample all maps to the cells of `like` and join them, which gives [P, cells, C].

    Each cell gets the mean of the finer cells within it, and the coarser cell around it.
    """
    rows, columns = like.shape[2:]
    return torch.cat([adaptive_avg_pool2d(each, (rows, columns)) for each in maps], 1).flatten(2).mT
