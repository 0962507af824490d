"""Recipes: every setting that decides a run's weights."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from arca.cache.errors import ArcaError, explain, unknown
from arca.cache.files import PathLike
from arca.cache.records import Record


def _split_names(names: Any) -> Any:
    if isinstance(names, str):
        return [] if names == "none" else re.split(r"\+(?=[^+])", names)  # a name may end in +, as refcoco+ does
    return names


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]  # on the command line: a+b, or none


class Recipe(Record):
    """The defaults are the paper's, and ours where it is silent. docs/recipes.md explains each."""

    # Data
    datasets: Names = ()
    experts: Names | None = None

    # Model
    width: int = Field(512, ge=4)
    attention_layers: int = Field(3, ge=0)
    attention_heads: PositiveInt = 8
    dropout: float = Field(0.1, ge=0, lt=1)
    train_words: bool = False
    enhancer: bool = True
    prototypes: PositiveInt = 100
    relation_encoder: bool = True
    geometry_width: PositiveInt = 64

    # Losses
    contrast: Literal["best", "bag", "within_photo"] = "best"
    relation_loss_on: Literal["pairs", "anchors"] = "pairs"
    diversity_weight: NonNegativeFloat = 1.0
    consistency_weight: NonNegativeFloat = 1.0
    consistency_top_k: PositiveInt = 3

    # Inference
    inference_top_k: PositiveInt = 5
    relation_share: float = Field(0.6, ge=0, le=1)

    # Optimisation
    epochs: PositiveInt = 25
    batch_size: int = Field(64, ge=2)
    learning_rate: PositiveFloat = 1e-3
    warmup_epochs: NonNegativeFloat = 3.0
    weight_decay: NonNegativeFloat = 0.0
    max_gradient_norm: PositiveFloat = 1.0
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.attention_layers and self.width % self.attention_heads:
            raise ValueError(f"width ({self.width}) should be a multiple of attention_heads ({self.attention_heads})")
        return self

    def changed(self, settings: Mapping[str, Any], origin: str = "") -> Self:
        """A copy with other values, which may be given as text."""
        prefix, known = f"{origin}: " if origin else "", type(self).model_fields
        for key in settings:
            if key not in known:
                raise ArcaError(f"{prefix}{unknown('setting', key, known)}")
        try:
            return self.model_validate(dict(self) | dict(settings))
        except ValidationError as error:
            raise ArcaError(prefix + explain(error)) from None


RECIPES = {
    "default": Recipe(
        width=128,
        attention_layers=0,
        geometry_width=32,
        contrast="bag",
        relation_loss_on="anchors",
        epochs=10,
        learning_rate=2e-3,
        warmup_epochs=1.0,
    ),
    "paper": Recipe(),
}


def resolve_recipe(name: str, config: PathLike | None = None, settings: Mapping[str, Any] | None = None) -> Recipe:
    """The named recipe, then the TOML file's settings, then `settings`."""
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    recipe = RECIPES[name]
    if config:
        try:
            recipe = recipe.changed(tomllib.loads(Path(config).read_text(encoding="utf-8-sig")), str(config))
        except (OSError, ValueError) as error:
            raise ArcaError(f"{config} cannot be read as UTF-8 TOML: {error}") from None
    return recipe.changed(settings or {})


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ArcaError(f"--set takes KEY=VALUE, not '{assignment}'.")
        settings[key.strip()] = value.strip()
    return settings
