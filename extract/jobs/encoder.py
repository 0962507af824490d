"""Running the detector and the experts on decoded photos, which gives the tables that a cache stores."""

from collections.abc import Collection, Sequence
from importlib import import_module
from itertools import starmap
from typing import Any

import numpy as np
from PIL import Image

from arca.cache import ArcaError
from arca.cache.boxes import fit_into_photo
from arca.cache.settings import ANCHORS, DetectorSettings, ExampleDetectorSettings, ExpertSettings, FeatureSettings
from arca.cache.tables import AnchorFeatures, Anchors, Grids, Photos
from arca.extract import detectors, experts
from arca.extract.detectors.candidates import Candidates, top_k
from arca.extract.examples.detector import ExampleDetector
from arca.extract.experts.pooling import pool_grids
from arca.extract.photos.colours import colour_shares
from arca.extract.runtime.loading import converting_meanwhile, load_model
from arca.extract.runtime.machine import Cores

SAME_PASS = ("weights_sha256", "size", "quantisation")


class PhotoEncoder:
    """The frozen vision models, as one function from photos to tables of features.

    Each table has a key: `ANCHORS` for the detector's, and `ExpertSettings.key` for an expert's. `key_sets` lists the
    sets of keys that will be asked for, and only the models that those need are loaded.
    """

    def __init__(
        self, settings: FeatureSettings, key_sets: Collection[Collection[str]], device: str, cores: Cores
    ) -> None:
        self.settings = settings
        self.models: dict[str, Any] = {}
        if any(expert.cells for expert in settings.experts):
            import_module("torch")  # which resamples grids; loaded by a worker, it would escape the limit on threads
        needed = [
            expert
            for expert in settings.experts
            if any(expert.key in keys and not self._comes_with_anchors(expert, keys) for keys in key_sets)
        ]
        if any(ANCHORS in keys for keys in key_sets):
            with converting_meanwhile(experts.REGISTRY, needed, device):
                self.models[ANCHORS] = _load_detector(settings.detector, device, cores)
        for expert in needed:
            self.models[expert.key] = load_model(experts.REGISTRY, expert, device, cores)

    def __call__(
        self, keys: Collection[str], photos: Photos, images: Sequence[Image.Image], boxes_xyxy: np.ndarray | None = None
    ) -> dict[str, AnchorFeatures]:
        """Compute a table for each key. `images` may be smaller copies of the photos.

        Without `ANCHORS` among the keys, the anchors' [P, K, 4] boxes are needed.
        """
        tables: dict[str, AnchorFeatures] = {}
        if boxes_xyxy is None:
            detector = self.settings.detector
            proposed = starmap(Candidates, self.models[ANCHORS](images))
            best = [top_k(each, detector.top_k, detector.nms_iou, detector.area_weight) for each in proposed]
            tables[ANCHORS] = anchors = _anchors(best, photos, images)
            boxes_xyxy = anchors.boxes_xyxy
        fractions = boxes_xyxy / _extents(photos)
        for expert in (each for each in self.settings.experts if each.key in keys):
            if self._comes_with_anchors(expert, keys):
                grids = [each.grid for each in best]
                features = pool_grids(grids, fractions)
            else:
                features, grids = self._run_expert(expert, images, fractions)
            tables[expert.key] = _expert_table(features, grids, photos, expert.cells)
        return tables

    def _run_expert(
        self, expert: ExpertSettings, images: Sequence[Image.Image], boxes_xyxy: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the expert's features for boxes that are fractions of the photo, and any grids that were computed.

        The default of `Expert.box_features` is applied here, so that it serves a graph too, and one pass gives both.
        """
        model = self.models[expert.key]
        grids = [grid for (grid,) in model(images)] if expert.cells or not model.takes_boxes else []
        if model.takes_boxes:
            return np.stack([features for (features,) in model(images, boxes_xyxy)]), grids
        return pool_grids(grids, boxes_xyxy), grids

    def _comes_with_anchors(self, expert: ExpertSettings, keys: Collection[str]) -> bool:
        """Tell whether the detector's pass gives this expert's grid too, as it does if both are the same DETR."""
        detector = self.settings.detector
        is_detector = all(getattr(expert, name) == getattr(detector, name) for name in SAME_PASS)
        return ANCHORS in keys and is_detector and expert.family == "detr"


def _load_detector(settings: DetectorSettings, device: str, cores: Cores) -> Any:
    if isinstance(settings, ExampleDetectorSettings):
        return ExampleDetector.load(settings, device, cores)
    return load_model(detectors.REGISTRY, settings, device, cores)


def _anchors(best: Sequence[Candidates], photos: Photos, images: Sequence[Image.Image]) -> Anchors:
    """Make the table of anchors from each photo's best candidates, with their boxes in pixels and their colours."""
    features = _stored([each.features for each in best], photos)
    in_pixels = np.stack([each.boxes_xyxy for each in best]) * _extents(photos)
    boxes_xyxy = fit_into_photo(in_pixels, photos.sizes[:, None])
    return Anchors(
        photo_ids=photos.ids,
        features=features,
        boxes_xyxy=boxes_xyxy,
        objectness=np.stack([each.objectness for each in best]),
        classes=np.stack([each.classes for each in best]).astype(np.int16),
        colours=np.stack(list(map(colour_shares, images, boxes_xyxy / _extents(photos), strict=True))),
    )


def _expert_table(features: np.ndarray, grids: Sequence[np.ndarray], photos: Photos, cells: int) -> AnchorFeatures:
    """Make the table of an expert's [P, K, C] features. With `cells`, it also holds the grids, at that many a side."""
    if not cells:
        return AnchorFeatures(photos.ids, _stored(features, photos))
    # Only PLAED keeps grids. Its fine-tuning needs their gradients, so resampling them is written in torch.
    import torch

    from arca.extract.experts.base import in_cells

    resampled = [in_cells(torch.from_numpy(grid)[None], cells)[0].numpy() for grid in grids]
    return Grids(photos.ids, _stored(features, photos), _stored(resampled, photos))


def _extents(photos: Photos) -> np.ndarray:
    """Return each photo's width and height twice, as [P, 1, 4]. That scales an xyxy box from fractions to pixels."""
    return np.tile(photos.sizes, 2)[:, None]


def _stored(features: np.ndarray | Sequence[np.ndarray], photos: Photos) -> np.ndarray:
    """Convert each photo's features to float16, and refuse any that are not finite there."""
    with np.errstate(over="ignore"):
        stored = np.array(features, np.float16, order="C")
    if spoilt := photos.names[~np.isfinite(stored).reshape(len(stored), -1).all(1)].tolist():
        raise ArcaError(f"A model's features for {spoilt[0]} are not finite in float16. Check its weights.")
    return stored
