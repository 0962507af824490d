"""Phrases and their photos' features as tensors. No annotated box comes this far unless `box_budget` asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from arca.cache import Cache
from arca.cache.files import digest
from arca.cache.settings import ExpertSettings
from arca.cache.tables import PADDING, Anchors, Expressions, Words, distinct, subject_mask
from arca.train.made_phrases import Speaker

TOKEN_MULTIPLE = 32


class Phrases(NamedTuple):
    """B phrases as T tokens, packed as in torch's `PackedSequence`: all first tokens, then all second ones."""

    vectors: Tensor  # [T, C] frozen word vectors
    trained_words: Tensor  # [T] rows of the run's own vocabulary; PADDING for other words
    slots: Tensor  # [T] each token's place in the flattened [B, L] grid
    step_sizes: Tensor  # [L] how many tokens are first, second and so on; stays on the host
    mask: Tensor  # [B, L] true at real tokens
    subject_mask: Tensor  # [B, L] true within the subject


class Scenes(NamedTuple):
    """What the frozen models saw in P photos."""

    anchors: Tensor  # [P, K, C]
    experts: Sequence[Tensor]  # M of [P, K, C]
    colours: Tensor  # [P, K, C]
    objectness: Tensor  # [P, K]
    boxes_xyxy: Tensor  # [P, K, 4] the anchors' boxes
    sizes: Tensor  # [P, 2] the photos' width and height

    @staticmethod
    def of(anchors: Anchors, experts: Sequence[np.ndarray], sizes: np.ndarray, device: torch.device) -> "Scenes":
        send = partial(torch.as_tensor, device=device)
        others = anchors.colours.reshape(*anchors.classes.shape, -1), anchors.objectness, anchors.boxes_xyxy, sizes
        return Scenes(send(anchors.features), list(map(send, experts)), *map(send, others))

    def take(self, photos: Tensor) -> "Scenes":
        anchors, experts, *others = self
        taken = (each[photos].float() for each in others)
        return Scenes(anchors[photos].float(), [each[photos].float() for each in experts], *taken)


class Batch(NamedTuple):
    phrases: Phrases  # B given ones, then those that were made
    scenes: Scenes  # each photo once, however many phrases it has
    own_photo: Tensor  # [B] rows of `scenes`
    made_anchors: Tensor | None = None  # what the made phrases describe; photo by photo, as many for each
    right_anchors: Tensor | None = None  # [B, K] true at anchors that match the row's box, if it is in the budget


class InputWidths(NamedTuple):
    words: int
    anchors: int
    experts: tuple[int, ...]


@dataclass(frozen=True)
class Examples:
    """Features lie on the device. Indices stay on the host, so making a batch needs no answer from the device."""

    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    photos: np.ndarray  # [B] rows of `scenes`
    detections: Anchors  # of the P photos, on the host; their features are in `scenes` alone
    words: np.ndarray  # [V]
    word_vectors: Tensor  # [V, C]
    trained_words: Tensor  # [V]
    scenes: Scenes
    speaker: Speaker | None = None
    right_anchors: np.ndarray | None = None  # [B, K]

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def photo_ids(self) -> np.ndarray:
        return self.detections.photo_ids

    @property
    def device(self) -> torch.device:
        return self.word_vectors.device

    @property
    def widths(self) -> InputWidths:
        experts = tuple(features.shape[-1] for features in self.scenes.experts)
        return InputWidths(self.word_vectors.shape[-1], self.scenes.anchors.shape[-1], experts)

    def digest(self) -> str:
        """Identifies the rows, whatever else their cache holds."""
        used, tokens = np.unique(self.tokens, return_inverse=True)
        names = " ".join(self.words[used].tolist()), " ".join(self.photo_ids.tolist())
        arrays = [
            tokens,
            self.subject_spans,
            self.photos,
            *([] if self.right_anchors is None else [self.right_anchors]),
        ]
        return digest([*names, *(array.astype("<i4").tobytes() for array in arrays)])

    def batch(self, rows: np.ndarray, random: np.random.Generator | None = None) -> Batch:
        """A row without a phrase brings its photo alone. With `random`, the speaker adds its phrases."""
        first_rows, own_photo = distinct(self.photos[rows])
        photos, has_phrase = self.photos[rows[first_rows]], self.tokens[rows, 0] != PADDING
        rows, own_photo = rows[has_phrase], own_photo[has_phrase]
        tokens, spans, made_anchors = self.tokens[rows], self.subject_spans[rows], None
        if self.speaker and random:
            made = self.speaker.speak(photos, random)
            tokens, spans = np.concatenate([tokens, made.tokens]), np.concatenate([spans, made.subject_spans])
            made_anchors = self._send(made.anchors)
        right_anchors = None if self.right_anchors is None else self._send(self.right_anchors[rows])
        scenes = self.scenes.take(self._send(photos))
        return Batch(self._phrases(tokens, spans), scenes, self._send(own_photo), made_anchors, right_anchors)

    def _phrases(self, tokens: np.ndarray, spans: np.ndarray) -> Phrases:
        tokens = tokens[:, (tokens != PADDING).any(0)]
        mask = tokens != PADDING
        slots, step_sizes = pack(mask)
        words = self._send(tokens.ravel()[slots])
        return Phrases(
            vectors=self.word_vectors[words],
            trained_words=self.trained_words[words],
            slots=self._send(slots),
            step_sizes=torch.from_numpy(step_sizes),
            mask=self._send(mask),
            subject_mask=self._send(subject_mask(spans, mask.shape[1])),
        )

    def _send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))


def pack(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `slots` and `step_sizes` of `Phrases` for a [B, L] mask.

    A little padding is kept to round T up, because the CPU backend builds new kernels for each size that it meets.
    """
    longest_first = np.argsort(-mask.sum(1), kind="stable")
    kept = mask[longest_first]
    kept.flat[np.flatnonzero(~kept)[: -kept.sum() % TOKEN_MULTIPLE]] = True
    steps, rows = np.nonzero(kept.T)
    return longest_first[rows] * mask.shape[1] + steps, kept.sum(0)


def load_examples(
    cache: Cache, rows: Expressions, experts: Sequence[ExpertSettings], vocabulary: Sequence[str], device: torch.device
) -> Examples:
    """`vocabulary` lists the words whose vectors the run trains, if any."""
    photos, photo_of_row = cache.photos_of(rows)
    anchors = cache.anchors(photos.ids)
    features = [cache.expert_features(expert, photos.ids) for expert in experts]
    word_vectors, trained_words = word_tensors(cache.words, number_words(vocabulary), device)
    return Examples(
        tokens=rows.tokens,
        subject_spans=rows.subject_spans,
        photos=photo_of_row,
        detections=anchors.without_features(),
        words=cache.words.words,
        word_vectors=word_vectors,
        trained_words=trained_words,
        scenes=Scenes.of(anchors, features, photos.sizes, device),
    )


def number_words(vocabulary: Sequence[str]) -> dict[str, int]:
    return {word: number for number, word in enumerate(vocabulary, PADDING + 1)}


def word_tensors(words: Words, numbers: Mapping[str, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """The frozen vectors, and each word's row among those that the run trains."""
    trained = [numbers.get(word, PADDING) for word in words.words.tolist()]
    return torch.tensor(words.vectors, device=device), torch.tensor(trained, device=device)
