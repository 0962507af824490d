"""DETR (Carion et al. 2020). Each object query is a candidate, and its last decoder state is its feature."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torchvision.ops import box_convert
from transformers import DetrForObjectDetection

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings
from arca.extract.detectors.base import Candidates
from arca.extract.pretrained import Pixels, for_speed, load_frozen


class Detr:
    def __init__(self, folder: Path, settings: DetectorSettings, device: torch.device) -> None:
        model = load_frozen(DetrForObjectDetection, folder)
        if settings.top_k > model.config.num_queries:
            raise ArcaError(f"--top-k is {settings.top_k}, but {settings.name} has {model.config.num_queries} queries.")
        self.pixels = Pixels(folder, settings.size, device)
        self.body = for_speed(model.model, device)
        # The heads stay in float32: bfloat16 would move a box's edge by whole pixels.
        self.class_head = model.class_labels_classifier.to(device)
        self.box_head = model.bbox_predictor.to(device)

    def detect(self, photos: Sequence[Image.Image]) -> Candidates:
        features = self.body(self.pixels(photos)).last_hidden_state.float()
        chances = self.class_head(features).softmax(-1)[..., :-1]  # the last class is "no object"
        boxes_xyxy = box_convert(self.box_head(features).sigmoid(), "cxcywh", "xyxy")
        return Candidates(features, boxes_xyxy, chances.sum(-1).clamp(max=1), chances.argmax(-1))
