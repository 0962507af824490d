"""The third stage. A crop shows the fine detail that tells like classes apart, and whether a box fits a whole thing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from arca.cache.boxes import iou
from arca.extract.examples.backbone import Backbone
from arca.extract.examples.linear import Linear, balanced, discriminant, logistic, softmax, unit_length
from arca.extract.examples.outlines import scaled

CONTEXT = 1.2  # a crop's sides over its box's
JITTER = 0.05  # of a box's sides, by which the edges of a proposal are off
TURNS = Image.Transpose
# Most things are upright, so half of an example's views are too.
VIEWS = (None, TURNS.FLIP_LEFT_RIGHT) * 2 + (TURNS.ROTATE_90, TURNS.FLIP_TOP_BOTTOM, TURNS.ROTATE_270, TURNS.TRANSPOSE)
MISFIT_IOU, MISFIT_TRIES = 0.3, 50
SHRINKAGE, FIT_PENALTY = 0.3, 1e-4
TEMPERATURES = np.geomspace(1, 1000, 31)


class CropHead(NamedTuple):
    """Two linear models on a crop's embedding."""

    classes: Linear
    fit: Linear  # the logits that the box is a misfit, and that it fits a thing
    centre: np.ndarray  # [C] the mean embedding of the examples


def crop(photo: Image.Image, box_xyxy: np.ndarray, side: int) -> Image.Image:
    """Cut out a box with a little of its surroundings, and squeeze it to a square. Beyond the photo it is black."""
    x1, y1, x2, y2 = np.round(scaled(box_xyxy, CONTEXT) * np.tile(photo.size, 2)).astype(int).tolist()
    return photo.crop((x1, y1, max(x2, x1 + 1), max(y2, y1 + 1))).resize((side, side), Image.Resampling.BICUBIC)


def embed(backbone: Backbone, crops: Sequence[Image.Image]) -> np.ndarray:
    """Return the crops' [N, C] embeddings: the mean of their patches, weighted towards the centre.

    That tells like things apart far better than the class token, which dwells on what they share.
    """
    grids = backbone.grids(crops)
    window = np.hanning(grids.shape[1] + 2)[1:-1].astype(np.float32)
    return unit_length(np.einsum("nrcd,r,c->nd", grids, window, window))


def views(photo: Image.Image, box_xyxy: np.ndarray, side: int, random: np.random.Generator) -> list[Image.Image]:
    """Crop an example in each of `VIEWS`, with its edges a little off."""
    errors = random.normal(0, JITTER, (len(VIEWS), 4)) * np.tile(box_xyxy[2:] - box_xyxy[:2], 2)
    crops = [crop(photo, box_xyxy + error, side) for error in errors]
    return [each if turn is None else each.transpose(turn) for each, turn in zip(crops, VIEWS, strict=True)]


def misfits(box_xyxy: np.ndarray, marked_xyxy: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw up to `count` boxes near an example that fit nothing marked: parts of it, too much, or beside it."""
    shifts = random.uniform(-0.6, 0.6, (MISFIT_TRIES, 2)) * (box_xyxy[2:] - box_xyxy[:2])
    factors = np.exp(random.uniform(-1, 0.8, (MISFIT_TRIES, 1)) + random.normal(0, 0.15, (MISFIT_TRIES, 2)))
    drawn_xyxy = scaled(box_xyxy + np.tile(shifts, 2), factors).clip(0, 1)
    is_misfit = (iou(drawn_xyxy[:, None], marked_xyxy).max(1) < MISFIT_IOU) & (
        drawn_xyxy[:, 2:] > drawn_xyxy[:, :2]
    ).all(1)
    return drawn_xyxy[is_misfit][:count]


def fit_crop_head(
    embeddings: np.ndarray, classes: np.ndarray, folds: np.ndarray, others: np.ndarray
) -> tuple[CropHead, np.ndarray]:
    """Fit the head on the examples' [examples, views, C] embeddings, and the [N, C] embeddings of misfits.

    Also returns the class that each example is given while its fold is held out. The same held-out guesses set how
    sure of a class the head may be.
    """
    count, width = classes.max() + 1, embeddings.shape[-1]

    def fit(rows: np.ndarray) -> Linear:
        return discriminant(embeddings[rows].reshape(-1, width), classes[rows].repeat(len(VIEWS)), count, SHRINKAGE)

    held_out = np.zeros((*embeddings.shape[:2], count), np.float32)
    for fold in np.unique(folds):
        if (folds != fold).any():
            held_out[folds == fold] = fit(folds != fold)(embeddings[folds == fold])
    can_be_known = np.bincount(classes)[classes] > 1
    temperature = _temperature(held_out[can_be_known], classes[can_be_known])
    sharp = fit(np.ones(len(classes), bool))

    features = np.concatenate([others, embeddings.reshape(-1, width)])
    fits = (np.arange(len(features)) >= len(others)).astype(int)
    head = CropHead(
        classes=Linear(sharp.weights / temperature, sharp.bias / temperature),
        fit=logistic(features, fits, 2, balanced(fits), FIT_PENALTY),
        centre=embeddings.mean((0, 1)),
    )
    return head, np.where(can_be_known, held_out.mean(1).argmax(1), classes)


def _temperature(logits: np.ndarray, classes: np.ndarray) -> float:
    """Find the temperature under which [examples, views, classes] logits best predict the classes.

    The targets are smoothed as Platt's are, since a few examples without a mistake do not prove that there are none.
    """
    count = logits.shape[-1]
    doubt = 1 / (len(classes) + 2)
    targets = ((1 - doubt) * np.eye(count)[classes] + doubt / count)[:, None]
    losses = [-(targets * np.log(softmax(logits / each) + 1e-30)).sum() for each in TEMPERATURES]
    return float(TEMPERATURES[np.argmin(losses)])
