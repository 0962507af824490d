"""The result type, `Grounding`, from which tables, JSON, drawings, label files and reports are all made."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from arca.cache.boxes import xywh_to_xyxy, xyxy_to_xywh
from arca.cache.settings import FeatureSettings
from arca.extract.text.tokens import character_span

if TYPE_CHECKING:
    from arca.train.model.interface import Predictions

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Detection:
    """One object in a photo: its box, its score and class, and optionally its mask."""

    bbox: Box  # x, y, width, height in the pixels of the photo as displayed
    score: float  # the probability that the phrase means this; uncalibrated in a run that gives no `presence`
    class_name: str | None  # the detector's, if it has classes
    mask: np.ndarray | None = field(default=None, kw_only=True, compare=False)  # [height, width], true on the object

    @property
    def box_xyxy(self) -> np.ndarray:
        return xywh_to_xyxy(np.array(self.bbox))

    def box_json(self) -> dict[str, Any]:
        """Give the keys that each box has in `predict --json`."""
        keys = {"bbox": self.bbox, "score": self.score, "class_name": self.class_name}
        if self.mask is None:
            return keys
        from arca.evaluate.prediction.masks import to_run_lengths  # An ONNX export has this class, but no pycocotools.

        return keys | {"mask": to_run_lengths(self.mask)}

    def with_masks(self, masks: Mapping[Box, np.ndarray]) -> Self:
        """Return a copy with the mask that belongs to its box, if that is among these."""
        return replace(self, mask=masks.get(self.bbox, self.mask))


@dataclass(frozen=True)
class Grounding(Detection):
    """The answer to one phrase on one photo.

    Its own `bbox`, `score`, `class_name` and `mask` are those of the best single guess, which is what the benchmarks
    ask for. `matches` is the answer for everyone else: none, one or several objects, best first.
    A run that has not learned to tell gives its best guess as the one match, and no `presence`.

        found = grounder("street.jpg", "the man on the skateboard")
        for match in found.matches:
            x, y, width, height = match.bbox
    """

    text: str
    subject_words: tuple[int, int]  # the number of the subject's first word, and of the one after its last
    matches: tuple[Detection, ...]  # the objects that the phrase refers to
    presence: float | None  # the chance that anything in the photo fits the phrase, from 0 to 1
    related: Detection | None  # the other object of its strongest relation; None without a relation encoder
    alternatives: tuple[Detection, ...]  # the next likeliest, in order
    unknown_words: tuple[str, ...] = field(default=(), kw_only=True)  # those that the model cannot know, in lower case
    by_dictionary: bool = field(default=False, kw_only=True, repr=False)  # how `text` was split into words

    @property
    def subject_span(self) -> tuple[int, int]:
        """The start and the end of the subject among the characters of `text`."""
        return character_span(self.text, *self.subject_words, self.by_dictionary)

    @property
    def subject(self) -> str:
        return self.text[slice(*self.subject_span)]

    def with_masks(self, masks: Mapping[Box, np.ndarray]) -> Self:
        return replace(
            super().with_masks(masks),
            matches=tuple(each.with_masks(masks) for each in self.matches),
            related=self.related and self.related.with_masks(masks),
            alternatives=tuple(each.with_masks(masks) for each in self.alternatives),
        )

    def to_json(self, top: int = 1) -> dict[str, Any]:
        """Give this phrase's entry in `predict --json`, with `top` boxes in all."""
        return {
            "text": self.text,
            **self.box_json(),
            "matches": [match.box_json() for match in self.matches],
            "presence": self.presence,
            "subject_span": self.subject_span,
            "related": self.related and self.related.box_json(),
            "alternatives": [each.box_json() for each in self.alternatives[: top - 1]],
            "subject": self.subject,
            "unknown_words": list(self.unknown_words),
        }


def to_groundings(
    predictions: Predictions,
    texts: Sequence[str] | np.ndarray,
    subject_spans: np.ndarray,
    features: FeatureSettings,
    *,
    alternatives: bool = True,
    decimals: int = 4,
) -> Iterator[Grounding]:
    """Turn a head's raw arrays into a `Grounding` for each of B phrases, one at a time.

    `subject_spans` is [B, 2], in words as `features` split them. Scores are rounded to `decimals`.
    Callers with many rows turn `alternatives` off, which spares building an object for every anchor.
    """
    boxes_xywh = xyxy_to_xywh(predictions.candidates_xyxy)
    by_match_score = np.argsort(-predictions.match_scores, axis=1, kind="stable")
    match_counts = predictions.is_match.sum(axis=1).tolist()

    def detection(row: int, candidate: int, names: Sequence[str | None], scores: np.ndarray) -> Detection:
        score = round(scores.item(row, candidate), decimals)
        return Detection(tuple(boxes_xywh[row, candidate].tolist()), score, names[candidate])

    for row, text in enumerate(texts):
        names = predictions.class_names(row, features.detector.classes)
        guesses = range(len(names) if alternatives else 1)
        best, *others = [detection(row, candidate, names, predictions.probabilities) for candidate in guesses]
        matches = by_match_score[row, : match_counts[row]].tolist()
        presence = predictions.presence.item(row)
        partner = predictions.partner(row)
        yield Grounding(
            **vars(best),
            text=text,
            subject_words=tuple(subject_spans[row].tolist()),
            matches=tuple(detection(row, candidate, names, predictions.match_scores) for candidate in matches),
            presence=None if math.isnan(presence) else round(presence, decimals),
            related=None if partner is None else detection(row, partner, names, predictions.probabilities),
            alternatives=tuple(others),
            by_dictionary=features.text.by_dictionary,
        )
