"""The detector that was learned from examples."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from arca.cache.settings import ExampleDetectorSettings
from arca.extract.detectors.candidates import Candidates, distinct_boxes
from arca.extract.examples.backbone import Backbone
from arca.extract.examples.crops import crop, embed
from arca.extract.examples.heads import Heads
from arca.extract.examples.linear import softmax, unit_length
from arca.extract.examples.outlines import scaled
from arca.extract.examples.patches import Proposals
from arca.extract.experts.pooling import pool
from arca.extract.runtime.machine import Cores
from arca.extract.segmenter import load_segmenter

if TYPE_CHECKING:
    from arca.extract.sam import Sam

FEWEST_EXAMINED = 6  # proposals of a photo, however faint
FULL_STRENGTH = 0.7  # that of a usual proposal on a true thing
PATCHES_SAY = 0.3  # in the class, as the power of their probabilities
NESTED = (0.5, 0.8)  # shares of the smaller of two boxes: from sharing the first to the second, they become one thing
CORE = 0.6  # of a box's sides: the part that lies mostly on its thing
CLASS_WEIGHT = 0.5  # of the classes' probabilities in a feature, beside an embedding of unit length


class ExampleDetector:
    """The three stages as one detector, which is called as `load_model`'s are. Threads may share it."""

    def __init__(self, settings: ExampleDetectorSettings, backbone: Backbone, sam: Sam | None) -> None:
        self.settings, self.backbone, self.sam = settings, backbone, sam
        self.heads = Heads.from_text(settings.heads)

    @classmethod
    def load(cls, settings: ExampleDetectorSettings, device: str, cores: Cores) -> ExampleDetector:
        """Load the frozen models. SAM is left out if no class needs it."""
        needs_sam = Heads.from_text(settings.heads).outlines.is_rough.any()
        sam = load_segmenter(settings.segmenter, device) if needs_sam else None
        return cls(settings, Backbone(settings, device, cores), sam)

    def __call__(self, photos: Sequence[Image.Image]) -> Iterator[Candidates]:
        return map(self.detect, photos)

    def detect(self, photo: Image.Image) -> Candidates:
        """Propose exactly `top_k` candidates. Where there are too few, the last is repeated with no objectness."""
        top_k = self.settings.top_k
        grid = self.backbone.grid(photo, self.settings.size)
        class_map = self.heads.patches.class_map(grid)
        proposals = self.heads.patches.propose(grid, class_map, top_k)
        proposals = proposals.take(slice(max(proposals.strong, FEWEST_EXAMINED)))
        if self.sam:
            boxes_xyxy = self.heads.outlines.correct(self.sam, photo, proposals, class_map)
            distinct = distinct_boxes(boxes_xyxy, np.arange(len(boxes_xyxy)), top_k, self.settings.nms_iou)
            proposals = proposals._replace(boxes_xyxy=boxes_xyxy).take(distinct)
        found = self._examine(photo, proposals, class_map)
        ranking = np.argsort(-found.objectness, kind="stable")
        rows = np.pad(ranking, (0, top_k - len(ranking)), "edge")
        padded = Candidates(*(column[rows] for column in found[:-1]))
        padded.objectness[len(ranking) :] = 0
        return padded

    def _examine(self, photo: Image.Image, proposals: Proposals, class_map: np.ndarray) -> Candidates:
        """Classify each proposal. It is a thing as far as its crop, its patches and their votes all say so."""
        head, boxes_xyxy = self.heads.crops, proposals.boxes_xyxy
        embeddings = embed(self.backbone, [crop(photo, box, self.settings.crop_size) for box in boxes_xyxy])
        by_patches = pool(class_map, scaled(boxes_xyxy, CORE))[:, :-1]
        classes = softmax(head.classes(embeddings) + PATCHES_SAY * np.log(by_patches + 1e-4))
        by_votes = (proposals.strengths / FULL_STRENGTH).clip(max=1)
        # The three are far from independent, so their plain product would be too low.
        objectness = np.sqrt(softmax(head.fit(embeddings))[:, 1] * by_patches.sum(1).clip(0, 1) * by_votes)
        objectness = discount_nested(boxes_xyxy, objectness, classes.argmax(1))
        features = np.concatenate([unit_length(embeddings - head.centre), CLASS_WEIGHT * classes], 1)
        return Candidates(features, boxes_xyxy, objectness.astype(np.float32), classes.argmax(1))


def discount_nested(boxes_xyxy: np.ndarray, objectness: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Lower the objectness of a box that lies within a likelier one of its class, or around it.

    It is then a part or a group, unless the other is wrong. Their IoU is too low for non-maximum suppression.
    """
    starts, ends = boxes_xyxy[:, :2], boxes_xyxy[:, 2:]
    shared = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)).clip(0).prod(-1)
    areas = shared.diagonal().clip(min=1e-9)
    is_one_thing = np.interp(shared / np.minimum(areas[:, None], areas), NESTED, (0, 1)) * (classes[:, None] == classes)
    discounted = np.zeros_like(objectness)
    for row in np.argsort(-objectness, kind="stable"):
        discounted[row] = objectness[row] * (1 - (is_one_thing[row] * discounted).max())
    return discounted
