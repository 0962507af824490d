"""Experts describe what is in each anchor's box. Each is a class with the interface of `base.Expert`, listed here."""

from collections.abc import Sequence
from pathlib import Path

from arca.cache.settings import ModelSettings
from arca.extract.sources import CONFIG, WEIGHTS, Family, Registry

REGISTRY = Registry(
    role="expert",
    aliases={
        "dinov2-small": "facebook/dinov2-small",
        "dinov2-base": "facebook/dinov2-base",
        "depth-anything": "depth-anything/Depth-Anything-V2-Small-hf",
        "clip": "openai/clip-vit-base-patch16",
    },
    families={
        **dict.fromkeys(["dinov2", "dinov2_with_registers"], Family("arca.extract.experts.dinov2:Dinov2")),
        **dict.fromkeys(["clip", "clip_vision_model"], Family("arca.extract.experts.clip:Clip")),
        "depth_anything": Family("arca.extract.experts.depth_anything:DepthAnything"),
        "timm": Family("arca.extract.experts.timm_backbone:TimmBackbone", (CONFIG, WEIGHTS)),
    },
)


def describe_expert(name: str, cached: Sequence[ModelSettings]) -> ModelSettings:
    """Besides short names, hub ids and folders, timm's own names serve: resnet50, or resnet50.a1_in1k."""
    if name not in REGISTRY.aliases and "/" not in name and not Path(name).is_dir():
        name = f"timm/{name}" if "." in name else _timm_hub_id(name) or name
    return REGISTRY.describe(name, cached)


def _timm_hub_id(architecture: str) -> str | None:
    import timm

    config = timm.get_pretrained_cfg(architecture) if timm.is_model(architecture) else None
    return config.hf_hub_id if config else None
