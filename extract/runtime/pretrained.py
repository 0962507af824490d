"""Loading a checkpoint of transformers for inference."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights
from transformers import AutoConfig
from transformers.utils import logging as transformers_logging

from arca.cache.errors import ArcaError, is_out_of_memory, listing
from arca.extract.sources import CONFIG, hub_backbone, read_json


def load_frozen(architecture: Any, folder: Path, unused: str | None = None) -> Any:
    """A model in float32, ready for inference. Left alone, transformers would fill missing weights at random."""
    config = read_json(folder / CONFIG)
    with _quiet():
        try:
            options = {"dtype": torch.float32, "output_loading_info": True, "config": _with_own_backbone(config)}
            model, report = architecture.from_pretrained(folder, **options)
        except Exception as error:  # each reader of weights has its own
            if is_out_of_memory(error):
                raise
            if backbone := hub_backbone(config):
                raise ArcaError(
                    f"{folder} did not load, and needs the Hub for its backbone {backbone}: {error}"
                ) from error
            raise ArcaError(f"The weights in {folder} are damaged, or do not fit its config.json: {error}") from error
    if missing := sorted(key for key in report["missing_keys"] if key.partition(".")[0] != unused):
        raise ArcaError(f"The checkpoint in {folder} lacks these weights:{listing(missing)}")
    return model.eval().requires_grad_(False)


def _with_own_backbone(config: dict[str, Any]) -> Any:
    """Given `backbone_kwargs`, transformers asks the Hub whether timm's name for the backbone is a model there."""
    is_only_named = config.get("backbone") and not config.get("backbone_config")
    if not (is_only_named and config.get("backbone_kwargs")) or hub_backbone(config):
        return None
    backbone = AutoConfig.for_model("timm_backbone", backbone=config["backbone"], **config["backbone_kwargs"])
    return AutoConfig.for_model(**config | {"backbone_config": backbone, "backbone": None, "backbone_kwargs": {}})


def fold_batch_norms(model: nn.Module) -> nn.Module:
    """Merge each batch norm of a ResNet into the convolution before it."""
    for parent in list(model.modules()):
        for (_, before), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(before, nn.Conv2d) and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                state, epsilon = norm.state_dict(), 1e-5
                statistics = state["running_mean"], state["running_var"], epsilon, state["weight"], state["bias"]
                before.weight, before.bias = fuse_conv_bn_weights(before.weight, before.bias, *statistics)
                setattr(parent, name, nn.Identity())
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()
