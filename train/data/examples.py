"""The rows of a fit or a prediction, and sampling batches from them. Both models build on this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image

from arca.cache import Cache
from arca.cache.files import digest
from arca.cache.settings import ExpertSettings
from arca.cache.tables import PADDING, AnchorFeatures, Anchors, Expressions, Photos, TokenStates, Words, distinct
from arca.extract.photos.decoding import load_unchanged, require_present
from arca.extract.runtime.ranks import Ranks
from arca.train.made_phrases import MadePhrases, Speaker
from arca.train.records import InputWidths

MADE = -1


class EncodedRows(NamedTuple):
    """Phrases and photos with what the frozen models gave for them, whether from a cache or just now."""

    texts: np.ndarray  # [B]
    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    photo_of_row: np.ndarray  # [B] rows of `photos`, `anchors` and `experts`
    photos: Photos
    words: Words
    anchors: Anchors | None  # None where only the photos themselves are needed
    experts: Sequence[AnchorFeatures]
    states: Callable[[Sequence[str]], TokenStates]  # for phrases' ids
    open_photo: Callable[[int, int], Image.Image] | None  # from a row of `photos`, and the least long side

    @classmethod
    def from_cache(
        cls, cache: Cache, rows: Expressions, experts: Sequence[ExpertSettings], images: Path | None = None
    ) -> Self:
        """Read these rows' features from a cache. With `images`, the photos take the place of the experts' features."""
        photos, photo_of_row = cache.photos_of(rows)
        if images:
            require_present(photos, images)
        return cls(
            texts=rows.texts,
            tokens=rows.tokens,
            subject_spans=rows.subject_spans,
            photo_of_row=photo_of_row,
            photos=photos,
            words=cache.words,
            anchors=cache.stored_anchors(photos.ids),
            experts=[] if images else [cache.stored_expert(expert, photos.ids) for expert in experts],
            states=cache.stored_states,
            open_photo=(lambda row, long_side: load_unchanged(photos, row, images, long_side)) if images else None,
        )


class Sample(NamedTuple):
    """The indices and tokens of a batch, before any feature is read. Given phrases come first, then made ones."""

    photos: np.ndarray  # [P] each once, however many phrases it has
    rows: np.ndarray  # [B] of the examples, or MADE
    own_photo: np.ndarray  # [B] positions in `photos`
    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    made: MadePhrases | None

    @property
    def given(self) -> np.ndarray:
        """The rows of the examples that the given phrases come from."""
        return self.rows[self.rows != MADE]


@dataclass(frozen=True)
class Examples(ABC):
    """The rows from which batches are made. Indices stay on the host, so a batch never waits for the device."""

    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    photos: np.ndarray  # [B] rows of `photo_ids`
    photo_ids: np.ndarray  # [P]
    photo_sizes: np.ndarray  # [P, 2]
    words: np.ndarray  # [V]
    word_vectors: torch.Tensor  # [V, C]
    speaker: Speaker | None = field(default=None, kw_only=True)

    @staticmethod
    def shared_fields(encoded: EncodedRows, device: torch.device) -> dict[str, Any]:
        return {
            "tokens": encoded.tokens,
            "subject_spans": encoded.subject_spans,
            "photos": encoded.photo_of_row,
            "photo_ids": encoded.photos.ids,
            "photo_sizes": encoded.photos.sizes,
            "words": encoded.words.words,
            "word_vectors": torch.tensor(encoded.words.vectors, device=device),
        }

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def device(self) -> torch.device:
        return self.word_vectors.device

    @property
    def widths(self) -> InputWidths | None:
        """The channels of the cached features, or None where the head runs the frozen models itself."""
        return None

    @property
    def rows_at_once(self) -> int:
        """How many rows a batch has in prediction."""
        return 128

    @property
    @abstractmethod
    def waits_for_files(self) -> bool:
        """Whether making a batch reads from a disk or a network."""

    @abstractmethod
    def step(self, sample: Sample, random: np.random.Generator, ranks: Ranks) -> tuple[Any, Any]:
        """Build the model's input for this rank's share of a batch, and what the losses need of the whole batch."""

    @abstractmethod
    def supervision(self) -> list[np.ndarray]:
        """Return all that training is told beyond the phrases, for the digest."""

    def sample(self, rows: np.ndarray, random: np.random.Generator | None = None) -> Sample:
        """Gather these rows as a batch, and add made phrases if `random` is given.

        A row without a phrase brings only its photo.
        """
        first_rows, own_photo = distinct(self.photos[rows])
        photos, has_phrase = self.photos[rows[first_rows]], self.tokens[rows, 0] != PADDING
        rows = rows[has_phrase]
        if not (self.speaker and random):
            return Sample(photos, rows, own_photo[has_phrase], self.tokens[rows], self.subject_spans[rows], None)
        made, their_photos = self.speaker.speak(photos, random), np.arange(len(photos)).repeat(self.speaker.per_photo)
        width = max(self.tokens.shape[1], made.tokens.shape[1])
        given = rows, own_photo[has_phrase], _padded(self.tokens[rows], width), self.subject_spans[rows]
        more = np.full(len(their_photos), MADE), their_photos, _padded(made.tokens, width), made.subject_spans
        rows, own_photo, tokens, spans = map(np.concatenate, zip(given, more, strict=True))
        return Sample(photos, rows, own_photo, tokens, spans, made)

    def digest(self) -> str:
        """Digest the rows and their supervision. Whatever else their cache holds does not count."""
        # Without the padding, whose width is that of the longest phrase in any split.
        is_word = self.tokens != PADDING
        is_used = np.bincount(self.tokens[is_word], minlength=len(self.words)) > 0
        tokens = np.append(np.cumsum(is_used)[self.tokens[is_word]], is_word.sum(1))
        names = " ".join(self.words[is_used].tolist()), " ".join(self.photo_ids.tolist())
        arrays = (each.astype("<i4").tobytes() for each in (tokens, self.subject_spans, self.photos))
        unsaid = self.speaker.lacking if self.speaker else []
        return digest([*names, *arrays, *(each.astype("<f4").tobytes() for each in self.supervision()), *unsaid])


def _padded(tokens: np.ndarray, width: int) -> np.ndarray:
    return np.pad(tokens, ((0, 0), (0, width - tokens.shape[1])), constant_values=PADDING)


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))
