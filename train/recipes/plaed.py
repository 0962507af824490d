"""PLAED's settings. The defaults are the paper's, and those of its peers where it is silent."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from arca.train.recipes.base import Recipe


class PlaedRecipe(Recipe):
    model: Literal["plaed"] = "plaed"

    # Inputs
    cells: int = Field(20, ge=1, le=64)
    word_vectors: bool = False
    state_dropout: float = Field(0.0, ge=0, lt=1)

    # Fine-tuning
    fine_tune: bool = True
    backbone_learning_rate: NonNegativeFloat = 1e-5
    detr_encoder: bool = False
    photo_size: int = Field(640, ge=32, le=4096)
    max_words: PositiveInt = 20
    augment: bool = True

    # Model
    hidden_width: PositiveInt = 2048
    gate: bool = True
    boost: bool = True
    position_embeddings: bool = True
    self_layers: NonNegativeInt = 3
    cross_layers: NonNegativeInt = 4
    focus: bool = False

    # Losses
    l1_weight: NonNegativeFloat = 5.0
    giou_weight: NonNegativeFloat = 2.0
    informative_samples: NonNegativeFloat = 1.0
    cell_weight: PositiveFloat = 1.0
    label_power: NonNegativeFloat = 1.0

    # Of those that both models have
    width: int = Field(256, ge=4)
    epochs: NonNegativeInt = 90
    auto_steps: PositiveInt = 700
    learning_rate: PositiveFloat = 1e-4
    warmup_epochs: NonNegativeFloat = 0.0
    weight_decay: NonNegativeFloat = 1e-4
    max_gradient_norm: PositiveFloat = 0.1

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        self._require_heads_to_divide_width()
        if not (self.self_layers or self.cross_layers):
            raise ValueError("self_layers and cross_layers cannot both be 0: the words would never see the photo")
        if self.fine_tune and self.word_vectors:
            raise ValueError("fine_tune trains the language model's own word vectors, so set word_vectors=false")
        if self.made_phrases and not (self.fine_tune or self.word_vectors):
            raise ValueError("made phrases have no cached token states, so set word_vectors=true or made_phrases=0")
        if self.experts == ():
            raise ValueError("PLAED needs at least one of the experts")
        return self
