"""DETR (Carion et al. 2020) and its family. Each query is a candidate, and its last decoder state is its feature."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings
from arca.extract.detectors import square_side
from arca.extract.detectors.base import Candidates
from arca.extract.detectors.network import DetectorNetwork
from arca.extract.experts.detr import as_grid, stride_of
from arca.extract.runtime.framing import Fitted, Squeezed
from arca.extract.runtime.network import Normalise
from arca.extract.runtime.pretrained import load_frozen
from arca.extract.sources import PREPROCESSOR


class Detr(DetectorNetwork):
    def __init__(self, folder: Path, settings: DetectorSettings, device: torch.device) -> None:
        super().__init__()
        self.model, self.normalise = load_frozen(AutoModelForObjectDetection, folder), Normalise.for_checkpoint(folder)
        self.is_original = settings.family == "detr"
        if self.is_original:
            self.stride = stride_of(self.model.model.backbone)
            for head in (self.model.class_labels_classifier, self.model.bbox_predictor):
                head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        if own_side := square_side(folder / PREPROCESSOR):
            self.framing = Squeezed(width=settings.size, height=settings.size)
        else:
            self.framing = Fitted(long_side=settings.size, multiple=getattr(self.model.config, "patch_size", 1))
        self.to(device)
        if own_side not in (None, settings.size):
            try:
                self.detect([Image.new("RGB", (1, 1))])
            except (RuntimeError, ValueError) as error:  # each has its own strides and windows
                raise ArcaError(f"The detector fails at --size {settings.size}. Try {own_side}.") from error

    def body(self) -> nn.Module | None:
        """bfloat16 would move a box's edge by whole pixels. DETR's heads stand apart from its body, but its successors
        refine their boxes layer by layer."""
        return self.model.model if self.is_original else None

    def forward(self, pixels: Tensor) -> Candidates:
        found = self.model(inputs := self.normalise(pixels))
        boxes_xyxy = box_convert(found.pred_boxes, "cxcywh", "xyxy")
        queries = found.last_hidden_state[:, -boxes_xyxy.shape[1] :]  # YOLOS has its patches before them
        grid = as_grid(found.encoder_last_hidden_state, inputs, self.stride) if self.is_original else None
        return Candidates(queries, boxes_xyxy, *self._objectness_and_classes(found.logits), grid)

    def _objectness_and_classes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        if logits.shape[-1] == self.model.config.num_labels:  # a sigmoid for each class
            return logits.sigmoid().max(-1)
        chances = logits.softmax(-1)[..., :-1]  # the last class is "no object"
        return chances.sum(-1).clamp(max=1), chances.argmax(-1)
