"""DETR (Carion et al. 2020) and its family. Each query is a candidate, and its last decoder state is its feature."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings
from arca.extract.detectors import REAL_TIME_DETRS, is_padded, trained_side
from arca.extract.detectors.base import Candidates, DetectorNetwork
from arca.extract.experts.detr import as_grid, stride_of
from arca.extract.runtime.framing import Fitted, Letterboxed, Squeezed
from arca.extract.runtime.network import Normalise, load_frozen, within_photo
from arca.extract.sources import read_preprocessing


class Detr(DetectorNetwork):
    """Any of transformers' DETR-like models as a detector."""

    def __init__(self, folder: Path, settings: DetectorSettings, device: torch.device) -> None:
        super().__init__()
        self.model, self.normalise = load_frozen(AutoModelForObjectDetection, folder), Normalise.for_checkpoint(folder)
        self.is_original = settings.family == "detr"
        if self.is_original:
            self.stride = stride_of(self.model.model.backbone)
            for head in (self.model.class_labels_classifier, self.model.bbox_predictor):
                head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        preprocessing, is_real_time = read_preprocessing(folder), settings.family in REAL_TIME_DETRS
        own_side = trained_side(preprocessing)
        if not is_padded(preprocessing) or (is_real_time and "size" not in preprocessing):
            self.framing = Squeezed(width=settings.size, height=settings.size)
        elif is_real_time:
            # They have no mask for padding, so they see it as they did in training: as zeros, once normalised.
            self.framing = Letterboxed(side=settings.size, centred=False, grey=round(self.normalise.mean.mean().item()))
        else:
            self.framing = Fitted(long_side=settings.size, multiple=getattr(self.model.config, "patch_size", 1))
        self.to(device)
        if not isinstance(self.framing, Fitted) and own_side != settings.size:
            try:
                self.detect([Image.new("RGB", (1, 1))])
            except (RuntimeError, ValueError) as error:  # each has its own strides and windows
                raise ArcaError(f"The detector fails at --size {settings.size}. Try {own_side or 640}.") from error

    def body(self) -> nn.Module | None:
        """Return the original DETR without its heads, as bfloat16 there would move a box's edge by whole pixels.

        Its successors refine their boxes layer by layer, so all of them stays in float32.
        """
        return self.model.model if self.is_original else None

    def forward(self, pixels: Tensor, places_xywh: Tensor | None = None) -> Candidates:
        inputs = self.normalise(pixels)
        found = self.model(inputs)
        boxes_xyxy = box_convert(found.pred_boxes, "cxcywh", "xyxy")
        if places_xywh is not None:
            boxes_xyxy = within_photo(boxes_xyxy * pixels.shape[1], places_xywh)
        queries = found.last_hidden_state[:, -boxes_xyxy.shape[1] :]  # YOLOS has its patches before them
        grid = as_grid(found.encoder_last_hidden_state, inputs, self.stride) if self.is_original else None
        return Candidates(queries, boxes_xyxy, *self._objectness_and_classes(found.logits), grid)

    def _objectness_and_classes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        if logits.shape[-1] == self.model.config.num_labels:  # a sigmoid for each class
            return logits.sigmoid().max(-1)
        probabilities = logits.softmax(-1)[..., :-1]  # the last class is "no object"
        return probabilities.sum(-1).clamp(max=1), probabilities.argmax(-1)
