"""The two models behind one interface: their examples, their modules and their losses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.cache.settings import FeatureSettings
from arca.extract.runtime.ranks import Ranks
from arca.train.data.examples import Material
from arca.train.extensions import Extension
from arca.train.model.arca.batches import AnchorExamples, InputWidths
from arca.train.model.arca.head import Arca
from arca.train.model.arca.losses import arca_losses
from arca.train.model.plaed.batches import CachedGrids, Labels, LivePhotos
from arca.train.model.plaed.head import Guesses, Plaed
from arca.train.model.plaed.losses import plaed_losses
from arca.train.recipes import AnyRecipe, ArcaRecipe, PlaedRecipe

Head = Arca | Plaed
AnyExamples = AnchorExamples | CachedGrids | LivePhotos


def fine_tunes(recipe: AnyRecipe) -> bool:
    return isinstance(recipe, PlaedRecipe) and recipe.fine_tune


def photo_folder(recipe: AnyRecipe, images: PathLike | None) -> Path | None:
    """`images`, if this recipe reads photos."""
    if fine_tunes(recipe) and not images:
        raise ArcaError("Fine-tuning reads the photos themselves. Name their folder with --images.")
    return Path(images) if images and fine_tunes(recipe) else None


def examples_of(
    material: Material,
    recipe: AnyRecipe,
    trained_words: Mapping[str, int],
    device: torch.device,
    labels: Labels | None = None,
) -> AnyExamples:
    if isinstance(recipe, ArcaRecipe):
        return AnchorExamples.of(material, trained_words, device)
    return (LivePhotos if recipe.fine_tune else CachedGrids).of(material, recipe, labels, device)


def build_head(
    recipe: AnyRecipe,
    features: FeatureSettings,
    widths: InputWidths | None,
    vocabulary_size: int,
    extension: type[Extension] | None,
    device: torch.device,
) -> Head:
    """Untrained. A model that fine-tunes finds its own `widths`."""
    if isinstance(recipe, PlaedRecipe) and recipe.fine_tune:
        from arca.train.model.plaed.backbones import (
            Backbones,  # loads model libraries, which work on a cache does without
        )

        backbones = Backbones(features, recipe, device)
        return Plaed(recipe, backbones.widths(), backbones)
    assert widths
    return Arca(recipe, widths, vocabulary_size, extension) if isinstance(recipe, ArcaRecipe) else Plaed(recipe, widths)


def losses(head: Head, share: Any, whole: Any, ranks: Ranks, progress: float) -> dict[str, Tensor]:
    """Of the whole batch, whichever `share` of it this rank computes. See `Examples.step`."""
    if isinstance(head, Arca):
        encoding = head(share).gathered(ranks, len(whole.phrases.mask), len(whole.scenes.sizes))
        return arca_losses(head, encoding, whole)
    guesses: Any = (None if each is None else ranks.gather(each, len(whole.weights)) for each in head(share))
    return plaed_losses(Guesses(*guesses), whole, head.recipe, progress)
