"""DETR (Carion et al. 2020) and its family. Each query is a candidate, and its last decoder state is its feature."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings
from arca.extract.detectors import square_side
from arca.extract.detectors.base import Candidates
from arca.extract.devices import for_speed
from arca.extract.experts.detr import as_grid
from arca.extract.pixels import Pixels, fitted_size
from arca.extract.pretrained import fold_batch_norms, load_frozen
from arca.extract.sources import PREPROCESSOR


class Detr:
    def __init__(self, folder: Path, settings: DetectorSettings, device: torch.device) -> None:
        self.model, self.size = load_frozen(AutoModelForObjectDetection, folder).to(device), settings.size
        self.square_side = square_side(folder / PREPROCESSOR)
        self.patch = getattr(self.model.config, "patch_size", 1)
        # bfloat16 would move a box's edge by whole pixels. DETR's heads stand apart from its body and stay in
        # float32; its successors refine their boxes layer by layer, so all of theirs does.
        self.is_original = settings.family == "detr"
        dtype = torch.float32
        if self.is_original:
            dtype = for_speed(fold_batch_norms(self.model.model), settings, device)
            for head in (self.model.class_labels_classifier, self.model.bbox_predictor):
                head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        self.pixels = Pixels.for_checkpoint(folder, device, dtype)
        if self.square_side not in (None, self.size):
            try:
                self.detect([Image.new("RGB", (1, 1))])
            except (RuntimeError, ValueError) as error:  # each has its own strides and windows
                raise ArcaError(f"The detector fails at --size {self.size}. Try {self.square_side}.") from error

    def detect(self, photos: Sequence[Image.Image]) -> Candidates:
        size = (self.size, self.size) if self.square_side else fitted_size(photos[0], self.size, self.patch)
        found = self.model(pixels := self.pixels(photos, size))
        boxes_xyxy = box_convert(found.pred_boxes, "cxcywh", "xyxy")
        queries = found.last_hidden_state[:, -boxes_xyxy.shape[1] :]  # YOLOS has its patches before them
        grid = as_grid(found.encoder_last_hidden_state, pixels) if self.is_original else None
        return Candidates(queries, boxes_xyxy, *self._objectness_and_classes(found.logits), grid)

    def _objectness_and_classes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        if logits.shape[-1] == self.model.config.num_labels:  # a sigmoid for each class
            return logits.sigmoid().max(-1)
        chances = logits.softmax(-1)[..., :-1]  # the last class is "no object"
        return chances.sum(-1).clamp(max=1), chances.argmax(-1)
