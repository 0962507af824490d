"""Reading either YOLOv3 weight file into the network."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from arca.extract.detectors.darknet import Conv
from arca.extract.detectors.yolo_files import DARKNET_HEADER_BYTES, refusal
from arca.extract.runtime.unpickling import load_tensors

REFCLIP_HEAD = "module_list.19."


def load_darknet(network: nn.Module, path: Path) -> None:
    """The file is bare floats: for each convolution, its batch norm or its bias, and then its kernel."""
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
    try:
        state = load_tensors(path)
        suffix = "batch_norm.running_mean"
        layers = sorted((key.removesuffix(suffix) for key in state if key.endswith(suffix)), key=_numbers)
        for layer, prefix in zip((each for each in network.modules() if isinstance(each, Conv)), layers, strict=True):
            norm = [state[f"{prefix}batch_norm.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
            _fold(layer, state[f"{prefix}conv.weight"], norm, epsilon=1e-5)
        head.load_state_dict(_head_state(state), assign=True)
    except Exception as error:  # a foreign file can fail in any way
        raise refusal(path, "is cut off, or is not RefCLIP's YOLOv3") from error


def _fold(layer: nn.Module, kernel: Tensor, norm: Sequence[Tensor], epsilon: float) -> None:
    mean, variance, gain, bias = norm
    weight, bias = fuse_conv_bn_weights(kernel, None, mean, variance, epsilon, gain, bias)
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)


def _head_state(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    keys = (key for key in state if key.startswith(REFCLIP_HEAD))
    return {".".join(key.split(".")[-2:]): state[key] for key in keys}


def _numbers(key: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", key)]
