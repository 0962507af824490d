"""The result type, `Grounding`, from which tables, JSON, drawings, label files and reports are all made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from arca.cache.boxes import xywh_to_xyxy, xyxy_to_xywh
from arca.cache.settings import FeatureSettings
from arca.extract.text.tokens import character_span
from arca.train.model.interface import Predictions


@dataclass(frozen=True)
class Detection:
    """One object in a photo: its box, its score and class, and optionally its mask."""

    bbox: tuple[float, float, float, float]  # x, y, width, height in the pixels of the photo as displayed
    score: float  # how sure the head is that the phrase means this rather than something else, from 0 to 1
    class_name: str | None  # the detector's, if it has classes
    mask: np.ndarray | None = field(default=None, kw_only=True, compare=False)  # [height, width], true on the object

    @property
    def box_xyxy(self) -> np.ndarray:
        return xywh_to_xyxy(np.array(self.bbox))

    def box_json(self) -> dict[str, Any]:
        """Give the keys that each box has in `predict --json`."""
        return {"bbox": self.bbox, "score": self.score, "class_name": self.class_name}


@dataclass(frozen=True)
class Grounding(Detection):
    """The answer to one phrase on one photo.

    Its own `bbox`, `score`, `class_name` and `mask` are those of the best single guess, which is what the benchmarks
    ask for. `matches` has room for none or several objects; every model so far gives the best guess alone.

        found = grounder("street.jpg", "the man on the skateboard")
        for match in found.matches:
            x, y, width, height = match.bbox
    """

    text: str
    subject_words: tuple[int, int]  # the number of the subject's first word, and of the one after its last
    matches: tuple[Detection, ...]  # the objects that the phrase refers to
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

    def to_json(self, top: int = 1) -> dict[str, Any]:
        """Give this phrase's entry in `predict --json`, with `top` boxes in all."""
        return {
            "text": self.text,
            **self.box_json(),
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

    def detection(row: int, candidate: int, names: Sequence[str | None]) -> Detection:
        score = round(predictions.probabilities.item(row, candidate), decimals)
        return Detection(tuple(boxes_xywh[row, candidate].tolist()), score, names[candidate])

    for row, text in enumerate(texts):
        names = predictions.class_names(row, features.detector.classes)
        best, *others = [detection(row, candidate, names) for candidate in range(len(names) if alternatives else 1)]
        partner = predictions.partner(row)
        yield Grounding(
            **vars(best),
            text=text,
            subject_words=tuple(subject_spans[row].tolist()),
            matches=(best,),
            related=None if partner is None else detection(row, partner, names),
            alternatives=tuple(others),
            by_dictionary=features.text.by_dictionary,
        )
