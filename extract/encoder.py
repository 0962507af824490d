"""From decoded photos to the rows that a cache stores."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from arca.cache import ArcaError
from arca.cache.boxes import fit_into_photo
from arca.cache.settings import ANCHORS, FeatureSettings
from arca.cache.tables import AnchorFeatures, Anchors, Photos
from arca.extract import detectors, experts
from arca.extract.colours import colour_shares
from arca.extract.detectors.base import Detector, top_k
from arca.extract.experts.base import Expert, pool


class PhotoEncoder:
    """Holds the frozen models that `keys` name: `ANCHORS` for the detector, and experts' keys."""

    def __init__(self, settings: FeatureSettings, keys: Collection[str], device: torch.device) -> None:
        self.settings, self.device = settings, device
        if ANCHORS in keys:
            self.detector: Detector = detectors.REGISTRY.load(settings.detector, device)
        self.experts: dict[str, Expert] = {
            expert.key: experts.REGISTRY.load(expert, device) for expert in settings.experts if expert.key in keys
        }

    @torch.inference_mode()
    def anchors(self, photos: Photos, images: Sequence[Image.Image]) -> Anchors:
        """The photos have one size. `images` may be smaller copies of them."""
        detector, (width, height) = self.settings.detector, photos.sizes[0]
        best = top_k(self.detector.detect(images), detector.top_k, detector.nms_iou)
        boxes_xyxy = fit_into_photo(best.boxes_xyxy.cpu().numpy() * [width, height, width, height], (width, height))
        return Anchors(
            photo_ids=photos.ids,
            features=_stored(best.features, photos),
            boxes_xyxy=boxes_xyxy,
            objectness=best.objectness.cpu().numpy(),
            classes=best.classes.cpu().numpy().astype(np.int16),
            colours=np.stack(list(map(colour_shares, images, boxes_xyxy / [width, height, width, height]))),
        )

    @torch.inference_mode()
    def pooled(self, key: str, photos: Photos, images: Sequence[Image.Image], boxes_xyxy: np.ndarray) -> AnchorFeatures:
        """One expert's features within the anchors' [P, K, 4] boxes."""
        fractions = torch.tensor(boxes_xyxy / np.tile(photos.sizes[0], 2), dtype=torch.float32, device=self.device)
        return AnchorFeatures(photos.ids, _stored(pool(self.experts[key].feature_grid(images), fractions), photos))


def _stored(features: Tensor, photos: Photos) -> np.ndarray:
    stored = features.half().cpu().numpy()
    if spoilt := photos.names[~np.isfinite(stored).all(axis=(1, 2))].tolist():
        raise ArcaError(f"A model's features for {spoilt[0]} are not finite in float16. Check its weights.")
    return stored
