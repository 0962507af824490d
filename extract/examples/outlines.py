"""The second stage. Votes suffice for things of one size and shape. For the others, SAM finds the true outline."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from arca.cache.boxes import iou
from arca.extract.examples.patches import Proposals

if TYPE_CHECKING:
    from arca.extract.sam import Encoding, Sam

GOOD_VOTES, POOR_VOTES = 0.7, 0.45  # IoUs of a class's held-out votes with its examples
MOST_OUTLINES, MOST_PROMPTS = 10, 18  # in a photo
LEAST_FILL = 0.15  # of an example's box: a smaller mask is of something else


class OutlineHead(NamedTuple):
    """What the examples show of each class's boxes."""

    vote_ious: np.ndarray  # [classes] how well the votes fit examples that they were not trained on
    looseness: np.ndarray  # [classes, 2] the width and height of a box as the user draws it, over those of its mask

    @property
    def is_rough(self) -> np.ndarray:
        """Whether each class's votes need correcting."""
        return self.vote_ious < GOOD_VOTES

    def correct(self, sam: Sam, photo: Image.Image, proposals: Proposals, class_map: np.ndarray) -> np.ndarray:
        """Return the proposals' boxes, with those of the roughest classes replaced by the boxes of SAM's masks.

        SAM offers several masks for each. The best is one that SAM is sure of and that, as far as the votes can be
        trusted, agrees with them. As far as they cannot, it should cover what the patches take for its class.
        """
        trust = ((self.vote_ious - POOR_VOTES) / (GOOD_VOTES - POOR_VOTES)).clip(0, 1)[proposals.classes]
        urgency = proposals.strengths * (1 - trust)
        rows = np.argsort(-urgency, kind="stable")[: min(MOST_OUTLINES, np.count_nonzero(urgency))]
        boxes_xyxy = proposals.boxes_xyxy.copy()
        if not len(rows):
            return boxes_xyxy
        rough, trust = proposals.take(rows), trust[rows, None]
        masks, qualities = _offers(sam, sam.encode(photo), rough)
        offered_xyxy = scaled(bounds(masks), self.looseness[rough.classes, None]).clip(0, 1)
        agreement = iou(offered_xyxy, rough.boxes_xyxy[:, None])
        cover = _soft_iou(coverage(masks, class_map.shape[:2]), class_map.transpose(2, 0, 1)[rough.classes, None])
        merits = qualities * cover * agreement ** (2 * trust) * masks.any((-2, -1))
        best_xyxy = offered_xyxy[np.arange(len(rows)), merits.argmax(1)]
        boxes_xyxy[rows] = np.where(merits.any(1, keepdims=True), best_xyxy, rough.boxes_xyxy)
        return boxes_xyxy


def outline_examples(sam: Sam, photo: Image.Image, boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return a small mask for each of a photo's examples. Where SAM finds too little, it is the box's ellipse."""
    masks = (sam.decode(sam.encode(photo), boxes_xyxy)[0] > 0).cpu().numpy()
    places = (np.arange(masks.shape[-1]) + 0.5) / masks.shape[-1]
    x1, y1, x2, y2 = boxes_xyxy.T[..., None, None]
    across, down = (2 * places - x1 - x2) / (x2 - x1), (2 * places[:, None] - y1 - y2) / (y2 - y1)
    is_within = (np.abs(across) <= 1) & (np.abs(down) <= 1)
    masks &= is_within
    is_found = masks.sum((1, 2), keepdims=True) > LEAST_FILL * is_within.sum((1, 2), keepdims=True)
    return np.where(is_found, masks, np.hypot(across, down) <= 1)


def bounds(masks: np.ndarray) -> np.ndarray:
    """Return the [..., 4] boxes of [..., rows, columns] masks. An empty mask gets the whole photo."""
    lines = masks.max(-2), masks.max(-1)
    starts = [each.argmax(-1) / each.shape[-1] for each in lines]
    ends = [1 - each[..., ::-1].argmax(-1) / each.shape[-1] for each in lines]
    return np.stack([*starts, *ends], -1, dtype=np.float32)


def scaled(boxes_xyxy: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
    """Scale boxes about their centres."""
    centres, halves = (boxes_xyxy[..., :2] + boxes_xyxy[..., 2:]) / 2, (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]) / 2
    return np.concatenate([centres - factors * halves, centres + factors * halves], -1)


def coverage(masks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the share of each patch, in a grid of this shape, that each of [..., height, width] masks covers."""
    import torch

    flat = torch.from_numpy(masks.astype(np.float32)).flatten(0, -3)
    return (
        torch.nn.functional.adaptive_avg_pool2d(flat, (shape[0], shape[1])).numpy().reshape(*masks.shape[:-2], *shape)
    )


def _offers(sam: Sam, encoding: Encoding, proposals: Proposals) -> tuple[np.ndarray, np.ndarray]:
    """Return [N, offers, height, width] masks for the proposals, and their [N, offers] qualities.

    Each box is a prompt. If they are few, so is each point, which finds a thing that is far from its box's size.
    """
    kinds = [proposals.boxes_xyxy, proposals.points][: MOST_PROMPTS // len(proposals.points)]
    answers = [sam.decode(encoding, prompts, alternatives=True) for prompts in kinds]
    masks = np.concatenate([(logits > 0).cpu().numpy() for logits, _ in answers], 1)
    return masks, np.concatenate([qualities.cpu().numpy() for _, qualities in answers], 1)


def _soft_iou(masks: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    probabilities = probabilities / probabilities.max((-2, -1), keepdims=True).clip(min=1e-9)
    shared = (masks * probabilities).sum((-2, -1))
    return shared / ((masks + probabilities).sum((-2, -1)) - shared).clip(min=1e-9)
