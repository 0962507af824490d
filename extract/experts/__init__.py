"""Experts describe what is in each anchor's box. Each is a class with the interface of `base.Expert`, listed here."""

from arca.extract.sources import CONFIG, WEIGHTS, Registry

REGISTRY = Registry(
    role="expert",
    aliases={"dinov2-small": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"},
    families={"dinov2": "arca.extract.experts.dinov2:Dinov2"},
    files=[CONFIG, "preprocessor_config.json", WEIGHTS],
)
