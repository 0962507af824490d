"""Experts describe what is in each anchor's box. Each is a class with the interface of `base.Expert`, listed here."""

from collections.abc import Sequence
from pathlib import Path

from arca.cache.errors import ArcaError
from arca.cache.settings import ModelSettings
from arca.extract.sources import CONFIG, WEIGHTS, Registry, built_in

BACKBONE = ":backbone"  # after a DETR's name, it means the ResNet without the encoder
DETR_PARTS = ("detr", "detr" + BACKBONE)

REGISTRY = Registry(
    role="expert",
    aliases={
        "dinov2-small": "facebook/dinov2-small",
        "dinov2-base": "facebook/dinov2-base",
        "depth-anything": "depth-anything/Depth-Anything-V2-Small-hf",
        "clip": "openai/clip-vit-base-patch16",
        "detr": "facebook/detr-resnet-50",
    },
    families={
        **dict.fromkeys(["dinov2", "dinov2_with_registers"], built_in("arca.extract.experts.dinov2:Dinov2")),
        **dict.fromkeys(["clip", "clip_vision_model"], built_in("arca.extract.experts.clip:Clip")),
        "depth_anything": built_in("arca.extract.experts.depth_anything:DepthAnything"),
        **dict.fromkeys(DETR_PARTS, built_in("arca.extract.experts.detr:DetrBody")),
        "timm": built_in("arca.extract.experts.timm_backbone:TimmBackbone", (CONFIG, WEIGHTS)),
    },
)


def describe_expert(name: str, cached: Sequence[ModelSettings]) -> ModelSettings:
    """Identify an expert by a short name, a Hub id, a folder, or timm's name, such as resnet50.a1_in1k."""
    if name.endswith(BACKBONE):
        return resnet_of(describe_expert(name.removesuffix(BACKBONE), cached))
    if name not in REGISTRY.aliases and "/" not in name and not Path(name).is_dir():
        name = f"timm/{name}" if "." in name else _timm_hub_id(name) or name
    return REGISTRY.describe(name, [model for model in cached if not model.family.endswith(BACKBONE)])


def resnet_of[Model: ModelSettings](detr: Model) -> Model:
    """Return the settings of a DETR's ResNet alone, without its encoder."""
    if detr.family != "detr":
        raise ArcaError(f"{BACKBONE} goes after the name of a DETR, and {detr.name} is a '{detr.family}' model.")
    return detr.model_copy(update={"name": detr.name + BACKBONE, "family": detr.family + BACKBONE})


def _timm_hub_id(architecture: str) -> str | None:
    import timm

    config = timm.get_pretrained_cfg(architecture) if timm.is_model(architecture) else None
    return config.hf_hub_id if config else None
