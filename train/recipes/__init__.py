"""Recipes: every setting that decides a run's weights."""

import logging
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import PathLike
from arca.cache.records import Record
from arca.train.recipes.arca import ArcaRecipe
from arca.train.recipes.base import Recipe
from arca.train.recipes.plaed import PlaedRecipe

__all__ = ["RECIPES", "AnyRecipe", "ArcaRecipe", "PlaedRecipe", "Recipe", "parse_assignments", "resolve_recipe"]

logger = logging.getLogger(__name__)

AnyRecipe = ArcaRecipe | PlaedRecipe

DEFAULT = ArcaRecipe(
    made_phrases=10,
    learned_words=True,
    matches=True,
    width=160,
    attention_layers=0,
    dropout=0,
    word_noise=0.027,
    polarity=True,
    colour_cue=True,
    box_cue=True,
    order_cue=True,
    relation_width=32,
    geometry_width=16,
    attribute_text="sentence",
    cosine_scale=30,
    prior=True,
    inference_top_k=100,
    relation_share=0.2,
    contrast="bag",
    joint_contrast=True,
    known_anchor_weight=30,
    epochs=0,
    auto_steps=800,
    batch_size=32,
    learning_rate=4e-3,
    warmup_epochs=1.0,
    weight_decay=1.0,
    decay_steps=1200,
)
QUICK = DEFAULT.changed(
    {
        "made_phrases": 6,
        "width": 96,
        "relation_encoder": False,
        "auto_steps": 350,
        "fewest_epochs": 2,
        "learning_rate": 6e-3,
        "warmup_epochs": 0.5,
    }
)
RECIPES: dict[str, AnyRecipe] = {
    "default": DEFAULT,
    "quick": QUICK,
    "paper": ArcaRecipe(),
    "plaed": PlaedRecipe(
        made_phrases=4,
        cells=8,
        word_vectors=True,
        state_dropout=0.5,
        fine_tune=False,
        width=64,
        attention_heads=2,
        hidden_width=128,
        dropout=0,
        focus=True,
        epochs=0,
        batch_size=32,
        learning_rate=2e-3,
        warmup_epochs=1.0,
        weight_decay=0.05,
        max_gradient_norm=1.0,
    ),
    "plaed-paper": PlaedRecipe(),
}


def resolve_recipe(
    base: str | AnyRecipe,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    extension: type[Record] = Record,
    **shortcuts: Any,
) -> AnyRecipe:
    """Change a recipe, or the one of that name, by the TOML file, `settings` and the shortcuts that are not None."""
    if isinstance(base, str) and base not in RECIPES:
        raise unknown("recipe", base, RECIPES)
    recipe = RECIPES[base] if isinstance(base, str) else base
    if config:
        try:
            from_file = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ArcaError(f"{config} cannot be read as UTF-8 TOML: {error}") from None
        except RecursionError:
            raise ArcaError(f"{config} cannot be read as TOML: it is nested too deeply.") from None
        recipe = recipe.changed(from_file, str(config), extension)
    given = {key: value for key, value in shortcuts.items() if value is not None}
    for key in given.keys() & (settings or {}).keys():
        logger.warning(f"{key} was given twice, and {given[key]} counts.")
    return recipe.changed(dict(settings or {}) | given, extension=extension)


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ArcaError(f"--set takes KEY=VALUE, not '{assignment}'.")
        if key.strip() in settings:
            logger.warning(f"{key.strip()} was set twice, and {value.strip()} counts.")
        settings[key.strip()] = value.strip()
    return settings
