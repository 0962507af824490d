"""ARCA's side of the interface: weak training among a detector's anchors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from arca.cache import ArcaError, Cache
from arca.cache.boxes import hits
from arca.cache.settings import FeatureSettings
from arca.cache.tables import Expressions
from arca.train.data.examples import EncodedRows, InputWidths
from arca.train.data.rows import words_of
from arca.train.extensions import Extension
from arca.train.model.arca.batches import AnchorExamples, Targets
from arca.train.model.arca.head import Arca
from arca.train.model.interface import Method, Supervision
from arca.train.recipes import ArcaRecipe


class ArcaMethod(Method):
    HAS_ANCHORS = True

    recipe: ArcaRecipe

    def require_options(self, has_extension: bool, has_labels: bool) -> None:
        if has_labels:
            raise ArcaError("ARCA learns without boxes. --labels goes with --recipe plaed or plaed-paper.")

    def vocabulary(self, cache: Cache, rows: Expressions) -> list[str]:
        return words_of(cache, rows) if self.recipe.train_words else []

    def supervision(self, cache: Cache, rows: Expressions, labels: Path | None) -> Supervision:
        """Tell which phrases are said to fit nothing. No box is told, unless `box_budget` draws some rows."""
        budget = self.recipe.box_budget
        targets = Targets(
            has_no_target=rows.has_no_target if rows.has_no_target.any() else None,
            commonness=_commonness(rows) if self.recipe.learns_matches else None,
        )
        if not budget:
            return Supervision(rows, targets)
        drawn = np.random.default_rng(self.recipe.seed).permutation(np.flatnonzero(rows.has_true_box))[:budget]
        if not drawn.size:
            raise ArcaError(f"box_budget is {budget}, but no train row of {cache.path} has an annotated box.")
        anchors_xyxy = cache.stored_anchors(cache.photos.ids[rows.photos[drawn]]).boxes_xyxy
        is_right = np.zeros((len(rows), cache.settings.detector.top_k), bool)
        is_right[drawn] = hits(anchors_xyxy, rows.boxes_xyxy[drawn, None])
        return Supervision(rows, targets._replace(right_anchors=is_right), annotated_boxes=len(drawn))

    def examples(
        self, rows: EncodedRows, vocabulary: Sequence[str], device: torch.device, targets: Targets | None = None
    ) -> AnchorExamples:
        return AnchorExamples.of(rows, self.recipe, vocabulary, device, targets)

    def build_head(
        self,
        features: FeatureSettings,
        widths: InputWidths | None,
        vocabulary_size: int,
        extension: type[Extension] | None,
        device: torch.device,
    ) -> Arca:
        assert widths
        return Arca(self.recipe, widths, features.detector, vocabulary_size, extension)


def _commonness(rows: Expressions) -> np.ndarray:
    _, phrases = np.unique(rows.tokens, axis=0, return_inverse=True)
    photos_of_phrase = np.bincount(np.unique(np.stack([phrases, rows.photos]), axis=1)[0])
    return (1 - 1 / photos_of_phrase[phrases]).astype(np.float32)
