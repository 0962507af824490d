"""ARCA's settings. The defaults are the paper's, and ours where it is silent."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from arca.train.recipes.base import Recipe


class ArcaRecipe(Recipe):
    model: Literal["arca"] = "arca"
    box_budget: NonNegativeInt = 0
    learned_words: bool = False
    matches: bool = False

    # Model
    attention_layers: int = Field(3, ge=0)
    train_words: bool = False
    word_noise: NonNegativeFloat = 0.0
    colour_cue: bool = False
    box_cue: bool = False
    order_cue: bool = False
    polarity: bool = False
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
    match_weight: PositiveFloat = 0.7
    diversity_weight: NonNegativeFloat = 1.0
    consistency_weight: NonNegativeFloat = 1.0
    consistency_top_k: PositiveInt = 3

    @property
    def learns_matches(self) -> bool:
        return self.matches and self.made_phrases > 0  # only of made phrases is it known where they are false

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.attention_layers:
            self._require_heads_to_divide_width()
        return self
