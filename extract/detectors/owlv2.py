"""OWLv2 (Minderer et al. 2023) without its text tower. Each patch is a candidate, ranked by an objectness that knows
no classes, so it also proposes things that COCO lacks."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import Owlv2ForObjectDetection

from arca.cache.settings import DetectorSettings
from arca.cache.tables import NO_CLASS
from arca.extract.detectors.base import Candidates, DetectorNetwork
from arca.extract.runtime.framing import Letterboxed
from arca.extract.runtime.network import Normalise, load_frozen, within_photo

PADDING_GREY = 0  # as its processor in transformers pads


class Owlv2(DetectorNetwork):
    """OWLv2 as a detector. Its candidates have no class."""

    def __init__(self, folder: Path, settings: DetectorSettings, device: torch.device) -> None:
        super().__init__()
        self.model, self.normalise = load_frozen(Owlv2ForObjectDetection, folder), Normalise.for_checkpoint(folder)
        patch = self.model.config.vision_config.patch_size
        self.side = patch * round(settings.size / patch)
        self.framing = Letterboxed(side=self.side, centred=False, grey=PADDING_GREY)
        self.to(device)

    def body(self) -> nn.Module:
        return nn.ModuleList([self.model.owlv2.vision_model, self.model.layer_norm])

    def forward(self, pixels: Tensor, places_xywh: Tensor) -> Candidates:
        grid = self.model.image_embedder(self.normalise(pixels), interpolate_pos_encoding=True)[0].float()
        features = grid.flatten(1, 2)
        on_canvas = self.side * self.model.box_predictor(features, grid, interpolate_pos_encoding=True)
        boxes_xyxy = within_photo(box_convert(on_canvas, "cxcywh", "xyxy"), places_xywh)
        in_photo = (boxes_xyxy[..., :2] + boxes_xyxy[..., 2:] < 2).all(-1)  # whether the box's centre is
        objectness = self.model.objectness_predictor(features).sigmoid() * in_photo
        return Candidates(features, boxes_xyxy, objectness, torch.full_like(objectness, NO_CLASS, dtype=torch.long))
