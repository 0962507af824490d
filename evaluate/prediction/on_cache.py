"""A trained head's choice of box for cached phrases."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from arca.cache import ArcaError, Cache
from arca.cache.boxes import fit_into_photo
from arca.cache.files import PathLike
from arca.cache.tables import Expressions
from arca.extract.runtime.devices import fast_precision
from arca.train.data.examples import Material, in_batches
from arca.train.heads import AnyExamples, Head, examples_of, fine_tunes, photo_folder
from arca.train.model.arca.batches import AnchorExamples, Batch, number_words
from arca.train.model.arca.head import Arca
from arca.train.model.arca.inference import anchor_ranking, anchor_scores
from arca.train.model.plaed.batches import GridBatch, LivePhotos
from arca.train.model.plaed.head import Plaed
from arca.train.runs import Run, RunRecord

BATCH, BATCH_OF_PHOTOS = 128, 16
UNRELATED = -1


class Predictions(NamedTuple):
    boxes_xyxy: np.ndarray  # [B, 4]
    confidence: np.ndarray  # [B] from 0 to 1
    related: np.ndarray  # [B] the other anchor of the likeliest one's strongest pair; UNRELATED without pairs
    chances: np.ndarray  # [B, K] a softmax over Eq. 15's scores; K is 0 for PLAED
    ranking: np.ndarray  # [B, K] the anchors, likeliest first

    @property
    def anchors(self) -> np.ndarray:
        return self.ranking[:, 0]

    @property
    def scores(self) -> np.ndarray:
        return self.confidence.astype(float).round(4)


def examples_for(
    record: RunRecord, cache: Cache, rows: Expressions, device: torch.device, images: PathLike | None = None
) -> AnyExamples:
    """A run that fine-tunes reads photos: from `images`, or else from where it was fitted on them."""
    folder = photo_folder(record.recipe, images or record.images)
    material = Material.from_cache(cache, rows.cut_to(record.features.text.max_tokens), record.features.experts, folder)
    return examples_of(material, record.recipe, number_words(record.vocabulary), device)


def require_use_for_images(run: Run, images: PathLike | None) -> None:
    if images and not fine_tunes(run.record.recipe):
        raise ArcaError(
            f"{run.path} reads a cache alone, so --images would be ignored. For other photos, run extract-features on "
            "them with their phrases, and name that cache after the run."
        )


@torch.inference_mode()
def ground(model: Head, examples: AnyExamples, *, exact: bool = True) -> Predictions:
    """Exact means float32, whose rounding is too fine to tip a close call as bfloat16's can."""
    order = np.argsort(examples.photos, kind="stable")  # so that a photo's phrases share one encoding of it
    draws = map(examples.draw, in_batches(order, BATCH_OF_PHOTOS if isinstance(examples, LivePhotos) else BATCH))
    answer: Any = _choose_anchors if isinstance(model, Arca) else _regress_boxes
    with nullcontext() if exact else fast_precision(examples.device):
        parts = [answer(model, examples.batch(draw)) for draw in draws]
    found = Predictions(*(torch.cat(column).cpu().numpy()[np.argsort(order)] for column in zip(*parts, strict=True)))
    if isinstance(examples, AnchorExamples):
        return found
    sizes = examples.photo_sizes[examples.photos]
    return found._replace(boxes_xyxy=fit_into_photo(found.boxes_xyxy * np.tile(sizes, 2), sizes))


def _choose_anchors(model: Arca, batch: Batch) -> tuple[Tensor, ...]:
    own = model(batch).photos(batch.own_photo).photo_by_photo()
    chances = anchor_scores(own, model.recipe).softmax(1)
    ranking = anchor_ranking(own, model.recipe)
    chosen = ranking[:, 0]
    boxes_xyxy = batch.scenes.boxes_xyxy[batch.own_photo, chosen]
    return boxes_xyxy, chances.amax(1), _partners(own.relation, chosen), chances, ranking


def _regress_boxes(model: Plaed, batch: GridBatch) -> tuple[Tensor, ...]:
    boxes_xyxy, confidence, _, _ = model(batch)
    return boxes_xyxy, confidence, torch.full_like(batch.own_photo, UNRELATED), boxes_xyxy[:, :0], boxes_xyxy[:, :0]


def _partners(pairs: Tensor | None, anchors: Tensor) -> Tensor:
    if pairs is None:
        return torch.full_like(anchors, UNRELATED)
    rows = torch.arange(len(anchors), device=anchors.device)
    either_way = torch.logaddexp(pairs[rows, anchors], pairs[rows, :, anchors])
    return either_way.scatter(1, anchors[:, None], -torch.inf).argmax(1)
