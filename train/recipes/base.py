"""The settings that both models have."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from arca.cache.errors import ArcaError, explain, unknown
from arca.cache.records import Record

NOT_SETTINGS = {"model", "extension"}
MOST_EPOCHS = 100  # that `epochs = 0` chooses
LONGER_WITHOUT_PHRASES = 2  # Made phrases never repeat, so a fit on them alone gains from more steps.


def _split_names(names: Any) -> Any:
    if isinstance(names, str):
        return [] if names == "none" else re.split(r"\+(?=[^+])", names)  # a name may end in +, as refcoco+ does
    return names


# On the command line: a+b, or none.
Names = Annotated[
    tuple[str, ...], BeforeValidator(_split_names), AfterValidator(lambda names: (*dict.fromkeys(names),))
]


class Recipe(Record):
    """Every setting that decides a run's weights. docs/recipes.md explains each."""

    model: str

    # Data
    datasets: Names = ()
    experts: Names | None = None
    train_share: float = Field(1.0, gt=0, le=1)
    held_out_share: float = Field(0.0, ge=0, lt=1)
    made_phrases: NonNegativeInt = 0

    # Sizes
    width: int = Field(512, ge=4)
    attention_heads: PositiveInt = 8
    dropout: float = Field(0.1, ge=0, lt=1)

    # Optimisation
    epochs: NonNegativeInt = 25  # 0 stands for as many as suit the data; see `for_rows`
    auto_steps: PositiveInt = 400
    fewest_epochs: PositiveInt = 10
    batch_size: int = Field(64, ge=2)
    learning_rate: PositiveFloat = 1e-3
    warmup_epochs: NonNegativeFloat = 3.0
    weight_decay: NonNegativeFloat = 0.0
    decay_steps: NonNegativeInt = 0
    max_gradient_norm: PositiveFloat = 1.0
    seed: int = Field(0, ge=0, lt=2**32)

    extension: dict[str, JsonValue] = Field(default_factory=dict)  # the settings of an `Extension`

    @property
    def learns_matches(self) -> bool:
        """Whether the head learns that a phrase may fit nothing, or several things."""
        return False

    def changed(self, settings: Mapping[str, Any], origin: str = "", extension: type[Record] = Record) -> Self:
        """Copy the recipe with other values, which may be given as text. `extension` declares further settings."""
        prefix, ours = f"{origin}: " if origin else "", type(self).model_fields.keys() - NOT_SETTINGS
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
        """List the values in the form that `changed` takes."""
        values = self.model_dump(mode="json", exclude=NOT_SETTINGS) | self.extension
        return {key: value for key, value in values.items() if value is not None}

    def for_rows(self, rows: int, most_epochs: int = MOST_EPOCHS, has_phrases: bool = True) -> Self:
        """Replace `epochs = 0` by a number. A small data set needs more of them, to make enough steps."""
        steps = self.auto_steps * (1 if has_phrases else LONGER_WITHOUT_PHRASES)
        enough = math.ceil(steps / math.ceil(rows / self.batch_size))
        return self.model_copy(update={"epochs": self.epochs or max(min(enough, most_epochs), self.fewest_epochs)})

    def weight_decay_for(self, rows: int) -> float:
        """Return the decay of each step. A fit of over `decay_steps` spreads that many steps' worth over all of its."""
        steps = self.epochs * math.ceil(rows / self.batch_size)
        return self.weight_decay * min(1, (self.decay_steps or steps) / steps)

    def _require_heads_to_divide_width(self) -> None:
        if self.width % self.attention_heads:
            raise ValueError(f"width ({self.width}) should be a multiple of attention_heads ({self.attention_heads})")
