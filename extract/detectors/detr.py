"""DETR (Carion et al. 2020) and its family. Each query is a candidate, and its last decoder state is its feature."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

from arca.cache.settings import DetectorSettings
from arca.extract.detectors.base import Candidates
from arca.extract.devices import fastest_dtype, for_speed
from arca.extract.pixels import Pixels, fitted_size
from arca.extract.pretrained import fold_batch_norms, load_frozen
from arca.extract.sources import PREPROCESSOR, read_json


class Detr:
    def __init__(self, folder: Path, settings: DetectorSettings, device: torch.device) -> None:
        self.model, self.size = load_frozen(AutoModelForObjectDetection, folder).to(device), settings.size
        self.wants_squares = "height" in read_json(folder / PREPROCESSOR).get("size", {})
        # bfloat16 would move a box's edge by whole pixels. DETR's heads stand apart from its body and stay in
        # float32; its successors refine their boxes layer by layer, so all of theirs does.
        dtype = fastest_dtype(device) if settings.family == "detr" else torch.float32
        if settings.family == "detr":
            for_speed(fold_batch_norms(self.model.model), device, dtype)
            for head in (self.model.class_labels_classifier, self.model.bbox_predictor):
                head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        self.pixels = Pixels.for_checkpoint(folder, device, dtype)

    def detect(self, photos: Sequence[Image.Image]) -> Candidates:
        size = (32 * round(self.size / 32),) * 2 if self.wants_squares else fitted_size(photos[0], self.size)
        found = self.model(self.pixels(photos, size))
        boxes_xyxy = box_convert(found.pred_boxes, "cxcywh", "xyxy")
        return Candidates(found.last_hidden_state, boxes_xyxy, *self._objectness_and_classes(found.logits))

    def _objectness_and_classes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        if logits.shape[-1] == self.model.config.num_labels:  # a sigmoid for each class
            return logits.sigmoid().max(-1)
        chances = logits.softmax(-1)[..., :-1]  # the last class is "no object"
        return chances.sum(-1).clamp(max=1), chances.argmax(-1)
