"""From decoded photos to the rows that a cache stores."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from arca.cache import ArcaError
from arca.cache.boxes import fit_into_photo
from arca.cache.settings import ANCHORS, ExpertSettings, FeatureSettings
from arca.cache.tables import AnchorFeatures, Anchors, Grids, Photos
from arca.extract import detectors, experts
from arca.extract.colours import colour_shares
from arca.extract.detectors.base import Candidates, Detector, top_k
from arca.extract.experts.base import Expert, in_cells, pool

SAME_PASS = ("weights_sha256", "size", "quantisation")


class PhotoEncoder:
    """Holds the frozen models for some sets of keys: `ANCHORS` for the detector, and experts' keys."""

    def __init__(self, settings: FeatureSettings, key_sets: Collection[Collection[str]], device: torch.device) -> None:
        self.settings, self.device = settings, device
        if any(ANCHORS in keys for keys in key_sets):
            self.detector: Detector = detectors.REGISTRY.load(settings.detector, device)
        self.experts: dict[str, Expert] = {
            expert.key: experts.REGISTRY.load(expert, device)
            for expert in settings.experts
            if any(expert.key in keys and not self._comes_with_anchors(expert, keys) for keys in key_sets)
        }

    @torch.inference_mode()
    def __call__(
        self, keys: Collection[str], photos: Photos, images: Sequence[Image.Image], boxes_xyxy: np.ndarray | None = None
    ) -> dict[str, AnchorFeatures]:
        """A table for each key. The photos have one size; `images` may be smaller copies of them.

        Without `ANCHORS` among the keys, the anchors' [P, K, 4] boxes are needed.
        """
        tables: dict[str, AnchorFeatures] = {}
        own_grid = None
        if boxes_xyxy is None:
            best = top_k(self.detector.detect(images), self.settings.detector.top_k, self.settings.detector.nms_iou)
            tables[ANCHORS] = anchors = _anchors(best, photos, images)
            boxes_xyxy, own_grid = anchors.boxes_xyxy, best.grid
        fractions = torch.tensor(boxes_xyxy / np.tile(photos.sizes[0], 2), dtype=torch.float32, device=self.device)
        for expert in (each for each in self.settings.experts if each.key in keys):
            grid = own_grid if self._comes_with_anchors(expert, keys) else self.experts[expert.key].feature_grid(images)
            assert grid is not None
            pooled = photos.ids, _stored(pool(grid, fractions), photos)
            whole = [_stored(in_cells(grid, expert.cells), photos)] if expert.cells else []
            tables[expert.key] = Grids(*pooled, *whole) if whole else AnchorFeatures(*pooled)
        return tables

    def _comes_with_anchors(self, expert: ExpertSettings, keys: Collection[str]) -> bool:
        detector = self.settings.detector
        is_detector = all(getattr(expert, name) == getattr(detector, name) for name in SAME_PASS)
        return ANCHORS in keys and is_detector and expert.family == "detr"


def _anchors(best: Candidates, photos: Photos, images: Sequence[Image.Image]) -> Anchors:
    width, height = photos.sizes[0]
    boxes_xyxy = fit_into_photo(best.boxes_xyxy.cpu().numpy() * [width, height, width, height], (width, height))
    return Anchors(
        photo_ids=photos.ids,
        features=_stored(best.features, photos),
        boxes_xyxy=boxes_xyxy,
        objectness=best.objectness.cpu().numpy(),
        classes=best.classes.cpu().numpy().astype(np.int16),
        colours=np.stack(list(map(colour_shares, images, boxes_xyxy / [width, height, width, height]))),
    )


def _stored(features: Tensor, photos: Photos) -> np.ndarray:
    stored = features.half().contiguous().cpu().numpy()
    if spoilt := photos.names[~np.isfinite(stored).reshape(len(stored), -1).all(1)].tolist():
        raise ArcaError(f"A model's features for {spoilt[0]} are not finite in float16. Check its weights.")
    return stored
