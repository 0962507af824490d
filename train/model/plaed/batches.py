"""PLAED's batches: from cached grids and token states or, for fine-tuning, from the photos themselves."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from arca.cache.tables import PADDING, Grids, distinct, phrase_id, strings
from arca.extract.runtime.ranks import Ranks
from arca.extract.text.tokens import split_words
from arca.train.data.columns import Columns, send
from arca.train.data.examples import MADE, EncodedRows, Examples, InputWidths, Sample
from arca.train.model.plaed.augmentation import WHOLE, View, augment
from arca.train.recipes import PlaedRecipe

Phrase = Sequence[str]


class GridBatch(NamedTuple):
    """PLAED's input: cached grids and token states, or else pictures and phrases."""

    own_photo: Tensor  # [B] rows of `grids` or `pictures`
    mask: Tensor  # [B, 1 + L] true at [CLS] and at real words
    word_vectors: Tensor  # [B, L, C]
    has_states: Tensor  # [B]
    # From the cache
    grids: Any = None  # M of [P, rows, columns, C]
    states: Any = None  # [B, 1 + L, C]
    # For the backbones
    pictures: Sequence[Image.Image] = ()  # P, all of one size
    phrases: Sequence[Phrase] = ()


class PlaedOutput(NamedTuple):
    """What the head gives for a batch. Boxes are fractions of the photo."""

    boxes_xyxy: Tensor  # [B, 4]
    confidence: Tensor  # [B] from 0 to 1
    focus: Tensor | None  # [B, G]
    cell_boxes_xyxy: Tensor | None  # [B, G, 4] the box as each cell sees it


class Targets(NamedTuple):
    """The boxes that a batch should give."""

    boxes_xyxy: Tensor  # [B, 4] as fractions of the photo
    weights: Tensor  # [B] how far each box is trusted; 1 on average over a fit


class Labels(NamedTuple):
    """The boxes of a fit's rows, with how far each is trusted."""

    boxes_xyxy: np.ndarray  # [B, 4] in pixels; NaN for a row that brings only its photo
    weights: np.ndarray  # [B]


@dataclass(frozen=True)
class GridExamples(Examples):
    """Examples for PLAED, with a box for each phrase if they are to train on."""

    recipe: PlaedRecipe
    labels: Labels | None

    def supervision(self) -> list[np.ndarray]:
        return list(self.labels or [])

    @abstractmethod
    def batch(self, sample: Sample) -> GridBatch: ...

    def _truth(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Return each phrase's box as fractions of its photo, and its weight. A made phrase takes an anchor's."""
        assert self.labels
        boxes_xyxy, weights = self.labels.boxes_xyxy[sample.rows], self.labels.weights[sample.rows]
        photos, is_made = sample.photos[sample.own_photo], sample.rows == MADE
        if self.speaker and sample.made:
            boxes_xyxy[is_made] = self.speaker.anchors.boxes_xyxy[photos[is_made], sample.made.fits.argmax(1)]
            weights[is_made] = 1
        return (boxes_xyxy / np.tile(self.photo_sizes[photos], 2)).astype(np.float32), weights

    def _targets(self, boxes_xyxy: np.ndarray, weights: np.ndarray) -> Targets:
        return Targets(send(boxes_xyxy, self.device), send(weights, self.device))


@dataclass(frozen=True)
class CachedGrids(GridExamples):
    """Examples whose grids and token states come from the cache."""

    grids: Columns
    states: Columns
    first_states: np.ndarray  # [B] the row of each phrase's [CLS] in `states`

    @classmethod
    def of(cls, encoded: EncodedRows, recipe: PlaedRecipe, labels: Labels | None, device: torch.device) -> Self:
        has_phrase = encoded.tokens[:, 0] != PADDING
        ids = strings(map(phrase_id, encoded.words.words[encoded.tokens[has_phrase]].tolist()))
        first_rows, numbers = distinct(ids)
        first_states, channels = np.zeros(len(has_phrase), np.int64), encoded.words.vectors.shape[1]
        states = np.zeros((1, channels), np.float16)  # for photos that came without phrases
        if ids.size:
            table = encoded.states(ids[first_rows].tolist())
            states, first_states[has_phrase] = table.states, np.flatnonzero(table.phrases != "")[numbers]
        return cls(
            **cls.shared_fields(encoded, device),
            recipe=recipe,
            labels=labels,
            grids=Columns([table.cells for table in encoded.experts if isinstance(table, Grids)], device),
            states=Columns([states], device),
            first_states=first_states,
        )

    @property
    def widths(self) -> InputWidths:
        return InputWidths(self.word_vectors.shape[1], 0, tuple(shape[-1] for shape in self.grids.shapes))

    @property
    def waits_for_files(self) -> bool:
        return self.grids.streams or self.states.streams

    def batch(self, sample: Sample) -> GridBatch:
        first_phrases, own_photo = distinct(sample.own_photo)
        tokens, has_states = sample.tokens[:, (sample.tokens != PADDING).any(0)], sample.rows != MADE
        mask = np.pad(tokens != PADDING, ((0, 0), (1, 0)), constant_values=True)
        phrases, places = np.nonzero(mask & has_states[:, None])
        states = self.word_vectors.new_zeros(*mask.shape, self.word_vectors.shape[1])
        (found,) = self.states.take(self.first_states[sample.rows[phrases]] + places)
        states[send(phrases, self.device), send(places, self.device)] = found
        return GridBatch(
            own_photo=send(own_photo, self.device),
            mask=send(mask, self.device),
            word_vectors=self.word_vectors[send(np.ascontiguousarray(tokens), self.device)],
            has_states=send(has_states, self.device),
            grids=self.grids.take(sample.photos[sample.own_photo[first_phrases]]),
            states=states,
        )

    def step(self, sample: Sample, random: np.random.Generator, ranks: Ranks) -> tuple[GridBatch, Targets]:
        own = ranks.share(len(sample.rows))
        share = sample._replace(rows=sample.rows[own], own_photo=sample.own_photo[own], tokens=sample.tokens[own])
        return self.batch(share), self._targets(*self._truth(sample))


@dataclass(frozen=True)
class LivePhotos(GridExamples):
    """Examples whose photos are opened, and augmented, for each batch."""

    texts: np.ndarray  # [B]
    open_photo: Callable[[int, int], Image.Image]
    augments: bool

    @property
    def rows_at_once(self) -> int:
        return 16

    @property
    def waits_for_files(self) -> bool:
        return True

    def batch(self, sample: Sample) -> GridBatch:
        views = [(photo, WHOLE) for photo in sample.photos[sample.own_photo].tolist()]
        return self._batch(views, self._phrases(sample))

    def step(self, sample: Sample, random: np.random.Generator, ranks: Ranks) -> tuple[GridBatch, Targets]:
        (boxes_xyxy, weights), phrases = self._truth(sample), self._phrases(sample)
        views = [WHOLE] * len(phrases)
        for row in range(len(phrases)) if self.augments else ():
            views[row], phrases[row], boxes_xyxy[row] = augment(phrases[row], boxes_xyxy[row], random)
        own, photos = ranks.share(len(phrases)).tolist(), sample.photos[sample.own_photo].tolist()
        batch = self._batch([(photos[row], views[row]) for row in own], [phrases[row] for row in own])
        return batch, self._targets(boxes_xyxy, weights)

    def _phrases(self, sample: Sample) -> list[Phrase]:
        made = self.words[sample.tokens[sample.rows == MADE]].tolist()
        texts = [*self.texts[sample.given].tolist(), *map(phrase_id, made)]
        return [split_words(text)[: self.recipe.max_words] for text in texts]

    def _batch(self, views: list[tuple[int, View]], phrases: list[Phrase]) -> GridBatch:
        side, numbers = self.recipe.photo_size, {view: number for number, view in enumerate(dict.fromkeys(views))}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            pictures = list(pool.map(lambda view: view[1].of(self.open_photo(view[0], side), side), numbers))
        lengths = np.array(list(map(len, phrases)))
        return GridBatch(
            own_photo=send(np.array([numbers[view] for view in views]), self.device),
            mask=send(np.arange(1 + lengths.max()) <= lengths[:, None], self.device),
            word_vectors=self.word_vectors[:0],
            has_states=torch.ones(len(phrases), dtype=torch.bool, device=self.device),
            pictures=pictures,
            phrases=phrases,
        )
