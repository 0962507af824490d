"""OWLv2 (Minderer et al. 2023) without its text tower. Each patch is a candidate, ranked by an objectness that knows
no classes, so it also proposes things that COCO lacks."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torchvision.ops import box_convert
from transformers import Owlv2ForObjectDetection

from arca.cache.settings import DetectorSettings
from arca.cache.tables import NO_CLASS
from arca.extract.detectors.base import Candidates
from arca.extract.devices import for_speed
from arca.extract.pixels import Letterbox, Pixels
from arca.extract.pretrained import load_frozen

PADDING_GREY = 0  # as its processor in transformers pads


class Owlv2:
    def __init__(self, folder: Path, settings: DetectorSettings, device: torch.device) -> None:
        self.model = load_frozen(Owlv2ForObjectDetection, folder).to(device)
        patch = self.model.config.vision_config.patch_size
        self.side = patch * round(settings.size / patch)
        body = torch.nn.ModuleList([self.model.owlv2.vision_model, self.model.layer_norm])  # the heads stay in float32
        self.pixels = Pixels.for_checkpoint(folder, device, for_speed(body, settings, device))

    def detect(self, photos: Sequence[Image.Image]) -> Candidates:
        letterbox = Letterbox.around(photos[0], self.side, centred=False)
        pixels = self.pixels([letterbox.apply(photo, PADDING_GREY) for photo in photos], (self.side, self.side))
        grid = self.model.image_embedder(pixels, interpolate_pos_encoding=True)[0].float()
        features = grid.flatten(1, 2)
        on_canvas = self.side * self.model.box_predictor(features, grid, interpolate_pos_encoding=True)
        boxes_xyxy = letterbox.undo(box_convert(on_canvas, "cxcywh", "xyxy"))
        in_photo = (boxes_xyxy[..., :2] + boxes_xyxy[..., 2:] < 2).all(-1)  # whether the box's centre is
        objectness = self.model.objectness_predictor(features).sigmoid() * in_photo
        return Candidates(features, boxes_xyxy, objectness, torch.full_like(objectness, NO_CLASS, dtype=torch.long))
