"""Recipes: every setting that decides a run's weights."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from arca.cache.errors import ArcaError, explain, unknown
from arca.cache.files import PathLike
from arca.cache.records import Record

AUTO_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 400, 10, 100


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
    train_share: float = Field(1.0, gt=0, le=1)
    held_out_share: float = Field(0.0, ge=0, lt=1)
    box_budget: NonNegativeInt = 0
    made_phrases: NonNegativeInt = 0

    # Model
    width: int = Field(512, ge=4)
    attention_layers: int = Field(3, ge=0)
    attention_heads: PositiveInt = 8
    dropout: float = Field(0.1, ge=0, lt=1)
    train_words: bool = False
    colour_cue: bool = False
    box_cue: bool = False
    enhancer: bool = True
    prototypes: PositiveInt = 100
    relation_encoder: bool = True
    relation_width: int = Field(512, ge=4)
    geometry_width: PositiveInt = 64

    # Scores
    attribute_text: Literal["subject", "sentence"] = "subject"
    cosine_scale: NonNegativeFloat = 0.0
    prior: bool = False
    inference_top_k: PositiveInt = 5
    relation_share: float = Field(0.6, ge=0, le=1)

    # Losses
    contrast: Literal["best", "bag", "within_photo"] = "best"
    joint_contrast: bool = False
    known_anchor_weight: PositiveFloat = 3.0
    diversity_weight: NonNegativeFloat = 1.0
    consistency_weight: NonNegativeFloat = 1.0
    consistency_top_k: PositiveInt = 3

    # Optimisation
    epochs: NonNegativeInt = 25  # 0 stands for as many as suit the data; see `for_rows`
    batch_size: int = Field(64, ge=2)
    learning_rate: PositiveFloat = 1e-3
    warmup_epochs: NonNegativeFloat = 3.0
    weight_decay: NonNegativeFloat = 0.0
    max_gradient_norm: PositiveFloat = 1.0
    seed: int = Field(0, ge=0, lt=2**32)

    extension: dict[str, JsonValue] = Field(default_factory=dict)  # the settings of an `Extension`

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.attention_layers and self.width % self.attention_heads:
            raise ValueError(f"width ({self.width}) should be a multiple of attention_heads ({self.attention_heads})")
        return self

    def changed(self, settings: Mapping[str, Any], origin: str = "", extension: type[Record] = Record) -> Self:
        """A copy with other values, which may be given as text. `extension` declares further settings."""
        prefix, ours = f"{origin}: " if origin else "", type(self).model_fields.keys() - {"extension"}
        for key in settings:
            if key not in ours and key not in extension.model_fields:
                raise ArcaError(f"{prefix}{unknown('setting', key, sorted([*ours, *extension.model_fields]))}")
        try:
            theirs = extension(**self.extension | {key: settings[key] for key in settings.keys() - ours})
            changes = {key: settings[key] for key in settings.keys() & ours}
            return self.model_validate(dict(self) | changes | {"extension": theirs.model_dump(mode="json")})
        except ValidationError as error:
            raise ArcaError(prefix + explain(error)) from None

    def settings(self) -> dict[str, Any]:
        """As `changed` takes them."""
        values = self.model_dump(mode="json", exclude={"extension"}) | self.extension
        return {key: value for key, value in values.items() if value is not None}

    def for_rows(self, rows: int) -> Self:
        """With a number of epochs. A small data set needs more of them, to make enough steps."""
        enough = math.ceil(AUTO_STEPS / math.ceil(rows / self.batch_size))
        return self.model_copy(update={"epochs": self.epochs or min(max(enough, FEWEST_EPOCHS), MOST_EPOCHS)})


RECIPES = {
    "default": Recipe(
        made_phrases=4,
        width=128,
        attention_layers=0,
        dropout=0,
        colour_cue=True,
        box_cue=True,
        relation_width=32,
        geometry_width=16,
        attribute_text="sentence",
        cosine_scale=60,
        prior=True,
        contrast="bag",
        joint_contrast=True,
        epochs=0,
        learning_rate=2e-3,
        warmup_epochs=1.0,
    ),
    "paper": Recipe(),
}


def resolve_recipe(
    name: str,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    extension: type[Record] = Record,
    **shortcuts: Any,
) -> Recipe:
    """The named recipe, then the TOML file's settings, then `settings`, then the shortcuts that are not None."""
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    recipe = RECIPES[name]
    if config:
        try:
            from_file = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ArcaError(f"{config} cannot be read as UTF-8 TOML: {error}") from None
        recipe = recipe.changed(from_file, str(config), extension)
    given = {key: value for key, value in shortcuts.items() if value is not None}
    return recipe.changed(dict(settings or {}) | given, extension=extension)


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ArcaError(f"--set takes KEY=VALUE, not '{assignment}'.")
        settings[key.strip()] = value.strip()
    return settings
