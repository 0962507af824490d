"""PLAED's side of the interface: regressing boxes, from cached grids or with backbones that train."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from arca.cache import ArcaError, Cache
from arca.cache.settings import FeatureSettings
from arca.cache.tables import Expressions
from arca.extract.text.languages import is_plainly_english
from arca.train.data.examples import EncodedRows, InputWidths
from arca.train.model.interface import Method, Supervision
from arca.train.model.plaed.batches import CachedGrids, GridExamples, Labels, LivePhotos
from arca.train.model.plaed.head import Plaed
from arca.train.model.plaed.labels import with_boxes
from arca.train.recipes import PlaedRecipe

logger = logging.getLogger(__name__)


class PlaedMethod(Method):
    HAS_ANCHORS = False

    recipe: PlaedRecipe

    def __init__(self, recipe: PlaedRecipe) -> None:
        super().__init__(recipe)
        self.reads_states = not recipe.fine_tune
        self.photo_side = recipe.photo_size if recipe.fine_tune else 0

    def require_options(self, has_extension: bool, has_labels: bool) -> None:
        if has_extension:
            raise ArcaError("An extension's hooks are ARCA's. --extension goes with --recipe default or paper.")

    def max_words(self, features: FeatureSettings) -> int:
        return self.recipe.max_words if self.fine_tunes else features.text.max_tokens

    def features(self, cache: Cache) -> FeatureSettings:
        features = super().features(cache)
        if self.fine_tunes and self.recipe.experts is None:
            features = features.with_experts(features.experts[:1])
        if not (features.text.states and features.experts):
            raise ArcaError(
                "PLAED needs grids and token states, and this cache has none. Make one with --preset plaed."
            )
        return features

    def supervision(self, cache: Cache, rows: Expressions, labels: Path | None) -> Supervision:
        rows, boxes = with_boxes(cache, rows, labels, self.recipe)
        annotated = int((rows.has_true_box & rows.has_phrase).sum())
        return Supervision(rows, boxes, annotated, predicted_boxes=int(rows.has_phrase.sum()) - annotated)

    def examples(
        self, rows: EncodedRows, vocabulary: Sequence[str], device: torch.device, targets: Labels | None = None
    ) -> GridExamples:
        if not self.fine_tunes:
            return CachedGrids.of(rows, self.recipe, targets, device)
        augments = bool(targets) and self.recipe.augment
        if augments and not is_plainly_english(rows.texts.tolist()):
            logger.warning("The phrases may not be English. Flips and crops could falsify them, and are left out.")
            augments = False
        assert rows.open_photo
        return LivePhotos(
            **LivePhotos.shared_fields(rows, device),
            recipe=self.recipe,
            labels=targets,
            texts=rows.texts,
            open_photo=rows.open_photo,
            augments=augments,
        )

    def build_head(
        self,
        features: FeatureSettings,
        widths: InputWidths | None,
        vocabulary_size: int,
        extension: object,
        device: torch.device,
    ) -> Plaed:
        if not self.fine_tunes:
            assert widths
            return Plaed(self.recipe, widths)
        # This loads the model libraries, which work on a cache does without.
        from arca.train.model.plaed.backbones import Backbones

        backbones = Backbones(features, self.recipe, device)
        return Plaed(self.recipe, backbones.widths(), backbones)
