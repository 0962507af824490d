"""The one place that tells the models apart."""

from pathlib import Path

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.train.model.arca.method import ArcaMethod
from arca.train.model.interface import Method
from arca.train.model.plaed.method import PlaedMethod
from arca.train.recipes import Recipe

METHODS: dict[str, type[Method]] = {"arca": ArcaMethod, "plaed": PlaedMethod}


def method_of(recipe: Recipe) -> Method:
    return METHODS[recipe.model](recipe)


def refuse_unread_photos(recipe: Recipe, images: PathLike | None) -> None:
    if images and not method_of(recipe).fine_tunes:
        raise ArcaError("This recipe reads the cache alone. --images goes with --recipe plaed-paper.")


def photo_folder(recipe: Recipe, images: PathLike | None) -> Path | None:
    """Return the folder of photos, if this recipe reads them."""
    if not method_of(recipe).fine_tunes:
        return None
    if not images:
        raise ArcaError("Fine-tuning reads the photos themselves. Name their folder with --images.")
    return Path(images)
