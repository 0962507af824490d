"""From decoded photos to the rows that a cache stores."""

from collections.abc import Collection, Sequence
from importlib import import_module
from itertools import starmap

import numpy as np
from PIL import Image

from arca.cache import ArcaError
from arca.cache.boxes import fit_into_photo
from arca.cache.settings import ANCHORS, ExpertSettings, FeatureSettings
from arca.cache.tables import AnchorFeatures, Anchors, Grids, Photos
from arca.extract import detectors, experts
from arca.extract.detectors.base import Candidates, top_k
from arca.extract.experts.pooling import pool
from arca.extract.photos.colours import colour_shares
from arca.extract.runtime.loading import load_model
from arca.extract.runtime.machine import Cores

SAME_PASS = ("weights_sha256", "size", "quantisation")


class PhotoEncoder:
    """Holds the frozen models for some sets of keys: `ANCHORS` for the detector, and experts' keys."""

    def __init__(
        self, settings: FeatureSettings, key_sets: Collection[Collection[str]], device: str, cores: Cores
    ) -> None:
        self.settings, self.models = settings, {}
        if any(expert.cells for expert in settings.experts):
            import_module("torch")  # which resamples grids; loaded by a worker, it would escape the limit on threads
        if any(ANCHORS in keys for keys in key_sets):
            self.models[ANCHORS] = load_model(detectors.REGISTRY, settings.detector, device, cores)
        for expert in settings.experts:
            if any(expert.key in keys and not self._comes_with_anchors(expert, keys) for keys in key_sets):
                self.models[expert.key] = load_model(experts.REGISTRY, expert, device, cores)

    def __call__(
        self, keys: Collection[str], photos: Photos, images: Sequence[Image.Image], boxes_xyxy: np.ndarray | None = None
    ) -> dict[str, AnchorFeatures]:
        """A table for each key. `images` may be smaller copies of the photos.

        Without `ANCHORS` among the keys, the anchors' [P, K, 4] boxes are needed.
        """
        tables: dict[str, AnchorFeatures] = {}
        own_grids = []
        if boxes_xyxy is None:
            detector, proposed = self.settings.detector, starmap(Candidates, self.models[ANCHORS](images))
            best = [top_k(each, detector.top_k, detector.nms_iou, detector.area_weight) for each in proposed]
            tables[ANCHORS] = anchors = _anchors(best, photos, images)
            boxes_xyxy, own_grids = anchors.boxes_xyxy, [each.grid for each in best]
        for expert in (each for each in self.settings.experts if each.key in keys):
            is_own = self._comes_with_anchors(expert, keys)
            grids = own_grids if is_own else [grid for (grid,) in self.models[expert.key](images)]
            tables[expert.key] = _expert_features(grids, boxes_xyxy, photos, expert.cells)
        return tables

    def _comes_with_anchors(self, expert: ExpertSettings, keys: Collection[str]) -> bool:
        detector = self.settings.detector
        is_detector = all(getattr(expert, name) == getattr(detector, name) for name in SAME_PASS)
        return ANCHORS in keys and is_detector and expert.family == "detr"


def _anchors(best: Sequence[Candidates], photos: Photos, images: Sequence[Image.Image]) -> Anchors:
    features = _stored([each.features for each in best], photos)
    in_pixels = np.stack([each.boxes_xyxy for each in best]) * _extents(photos)
    boxes_xyxy = fit_into_photo(in_pixels, photos.sizes[:, None])
    return Anchors(
        photo_ids=photos.ids,
        features=features,
        boxes_xyxy=boxes_xyxy,
        objectness=np.stack([each.objectness for each in best]),
        classes=np.stack([each.classes for each in best]).astype(np.int16),
        colours=np.stack(list(map(colour_shares, images, boxes_xyxy / _extents(photos)))),
    )


def _expert_features(grids: Sequence[np.ndarray], boxes_xyxy: np.ndarray, photos: Photos, cells: int) -> AnchorFeatures:
    """From each photo's [C, rows, columns] grid."""
    fractions = boxes_xyxy / _extents(photos)
    pooled = _stored(
        [pool(grid.transpose(1, 2, 0), boxes) for grid, boxes in zip(grids, fractions, strict=True)], photos
    )
    if not cells:
        return AnchorFeatures(photos.ids, pooled)
    # Only PLAED keeps grids. Its fine-tuning needs their gradients, so resampling them is written in torch.
    import torch

    from arca.extract.experts.base import in_cells

    resampled = [in_cells(torch.from_numpy(grid)[None], cells)[0].numpy() for grid in grids]
    return Grids(photos.ids, pooled, _stored(resampled, photos))


def _extents(photos: Photos) -> np.ndarray:
    """[P, 1, 4]: each photo's width and height, twice, which take an xyxy box from fractions to pixels."""
    return np.tile(photos.sizes, 2)[:, None]


def _stored(features: Sequence[np.ndarray], photos: Photos) -> np.ndarray:
    with np.errstate(over="ignore"):
        stored = np.array(features, np.float16, order="C")
    if spoilt := photos.names[~np.isfinite(stored).reshape(len(stored), -1).all(1)].tolist():
        raise ArcaError(f"A model's features for {spoilt[0]} are not finite in float16. Check its weights.")
    return stored
