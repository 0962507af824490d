"""A frozen model as one PyTorch module, from a photo's bytes to its results, and the loading of its checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights
from transformers import AutoConfig
from transformers.utils import logging as transformers_logging

from arca.cache.errors import ArcaError, is_out_of_memory, listing
from arca.cache.settings import Quantisation
from arca.extract.runtime.framing import Framing
from arca.extract.runtime.quantisation import round_weights
from arca.extract.sources import CONFIG, hub_backbone, read_json, read_preprocessing

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # each channel's mean and standard deviation
UNNORMALISED = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


class Normalise(nn.Module):
    """This module turns [P, height, width, 3] bytes into a model's [P, 3, height, width] input."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.dtype = torch.float32
        self.mean = nn.Buffer(255 * torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(std).view(-1, 1, 1), persistent=False)

    @classmethod
    def for_checkpoint(cls, folder: Path) -> Self:
        """Use the mean and standard deviation in a checkpoint's preprocessing settings."""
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
        """Return the part that may compute in less than float32, or None if no part may."""
        return self.model

    def unquantised(self) -> list[nn.Module]:
        """Return the parts of the body for which 8 bits do not suffice."""
        return []

    def run(self, photos: Sequence[Image.Image]) -> Any:
        """Frame the photos, which must share an input size, and run the network on them."""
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


def output_tensors(results: Tensor | Sequence[Tensor | None]) -> tuple[Tensor, ...]:
    """Return the tensors in an expert's grid or a detector's `Candidates`, as a plain tuple."""
    return (results,) if isinstance(results, Tensor) else tuple(each for each in results if each is not None)


def within_photo(boxes_xyxy: Tensor, places_xywh: Tensor) -> Tensor:
    """Turn [P, N, 4] boxes in a `Letterboxed` square's pixels into fractions of the photo."""
    corners, sides = places_xywh[:, None, :2], places_xywh[:, None, 2:]
    return (boxes_xyxy - corners.repeat(1, 1, 2)) / sides.repeat(1, 1, 2)


def load_frozen(architecture: Any, folder: Path, unused: str | None = None, own_config: Any = None) -> Any:
    """Load a transformers checkpoint in float32, ready for inference.

    Missing weights are an error, unless they belong to the part named `unused`. Left alone, transformers would fill
    them at random. `own_config` takes the place of the checkpoint's config.
    """
    config = read_json(folder / CONFIG)
    with _quiet():
        try:
            options = {"dtype": torch.float32, "config": own_config or _with_own_backbone(config)}
            model, report = architecture.from_pretrained(folder, output_loading_info=True, **options)
        except Exception as error:  # each reader of weights has its own
            if is_out_of_memory(error):
                raise
            cause = f"The weights in {folder} are damaged, or do not fit its config.json"
            if backbone := hub_backbone(config):
                cause = f"{folder} did not load, and needs the Hub for its backbone {backbone}"
            raise ArcaError(f"{cause}: {error}") from error
    if missing := sorted(key for key in report["missing_keys"] if key.partition(".")[0] != unused):
        raise ArcaError(f"The checkpoint in {folder} lacks these weights:{listing(missing)}")
    return model.eval().requires_grad_(False)


def _with_own_backbone(config: dict[str, Any]) -> Any:
    """Return a config that describes its timm backbone in full, or None if the checkpoint's own will do.

    Given only `backbone_kwargs`, transformers asks the Hub whether timm's name for the backbone is a model there.
    """
    is_only_named = config.get("backbone") and not config.get("backbone_config")
    if not (is_only_named and config.get("backbone_kwargs")) or hub_backbone(config):
        return None
    backbone = AutoConfig.for_model("timm_backbone", backbone=config["backbone"], **config["backbone_kwargs"])
    return AutoConfig.for_model(**config | {"backbone_config": backbone, "backbone": None, "backbone_kwargs": {}})


def fold_batch_norms(model: nn.Module) -> None:
    """Merge each batch norm of a ResNet into the convolution before it."""
    for parent in list(model.modules()):
        for (_, before), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(before, nn.Conv2d) and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                state, epsilon = norm.state_dict(), 1e-5
                statistics = state["running_mean"], state["running_var"], epsilon, state["weight"], state["bias"]
                before.weight, before.bias = fuse_conv_bn_weights(before.weight, before.bias, *statistics)
                setattr(parent, name, nn.Identity())


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence transformers' warnings and progress bars for a while."""
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()
