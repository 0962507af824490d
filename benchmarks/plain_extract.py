"""The baseline for extraction: DETR-R50 and DINOv2-small as a first script would run them, with transformers alone.

It takes one photo at a time, in float32 on all cores, and neither pools nor stores anything. Prints photos a second.
"""

import argparse
import time
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoModelForObjectDetection

from arca.extract.photos.finding import list_photos

DETR, DETR_SIZE = "facebook/detr-resnet-50", 512
DINOV2, DINOV2_PATCHES, PATCH = "facebook/dinov2-small", 24, 14  # along the long side, so 336 pixels
WARM_UP_PHOTOS = 2


class PlainExtractor:
    def __init__(self, device):
        self.device = device
        self.detr = AutoModelForObjectDetection.from_pretrained(DETR).to(device)
        self.dinov2 = AutoModel.from_pretrained(DINOV2).to(device)
        within_square = dict.fromkeys(["shortest_edge", "longest_edge"], DETR_SIZE)
        self.detr_processor = AutoImageProcessor.from_pretrained(DETR, size=within_square)
        self.dinov2_processor = AutoImageProcessor.from_pretrained(DINOV2, do_resize=False, do_center_crop=False)

    @torch.inference_mode()
    def __call__(self, path):
        photo = Image.open(path).convert("RGB")
        detections = self.detr(**self.detr_processor(photo, return_tensors="pt").to(self.device))
        patches = [max(1, round(DINOV2_PATCHES * side / max(photo.size))) for side in photo.size]
        whole_patches = photo.resize([PATCH * count for count in patches])
        tokens = self.dinov2(**self.dinov2_processor(whole_patches, return_tensors="pt").to(self.device))
        return detections.pred_boxes.cpu(), tokens.last_hidden_state.cpu()


def photos_per_second(extractor, paths):
    started = time.perf_counter()
    for path in paths:
        extractor(path)
    return len(paths) / (time.perf_counter() - started)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("images", type=Path, help="any folder of photos")
    arguments.add_argument("--photos", type=int, default=48, help="how many to time")
    arguments.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = arguments.parse_args()
    paths = [options.images / name for name in list_photos(options.images)[: WARM_UP_PHOTOS + options.photos]]
    if len(paths) <= WARM_UP_PHOTOS:
        arguments.error(f"{options.images} should have more than {WARM_UP_PHOTOS} photos")
    extractor = PlainExtractor(options.device)
    photos_per_second(extractor, paths[:WARM_UP_PHOTOS])
    print(round(photos_per_second(extractor, paths[WARM_UP_PHOTOS:]), 2))
