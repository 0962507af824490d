"""Finding the rows of a file of predictions or labels that belong to a cache's rows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from arca.cache import ArcaError
from arca.cache.boxes import xywh_to_xyxy
from arca.cache.tables import Expressions
from arca.extract.annotations import Row, without_cycle_collection
from arca.extract.photos.namesakes import full_name, pair_names
from arca.extract.text.tokens import split_words


@without_cycle_collection()
def match_boxes(
    offered: Sequence[Row], rows: Expressions, photo_names: Sequence[str], sizes: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """[B, 4] boxes and [B] scores, NaN where there is none.

    Rows match by photo and words. Among equals, the data set decides, then the split, then the score, then the order.
    """
    offers, wanted = defaultdict(list), defaultdict(list)
    for row in offered:
        offers[full_name(row), tuple(split_words(row.text or ""))].append(row)
    their_names = pair_names(photo_names, dict.fromkeys(name for name, _ in offers))
    photos, labels = rows.photos.tolist(), list(zip(rows.datasets.tolist(), rows.splits.tolist(), strict=True))
    for number, (photo, text) in enumerate(zip(photos, rows.texts.tolist(), strict=True)):
        wanted[tuple(their_names[photo_names[photo]]), tuple(split_words(text))].append(number)

    boxes, scores = np.full((len(rows), 4), np.nan), np.full(len(rows), np.nan, np.float32)
    for (names, words), numbers in wanted.items():
        equals = [row for name in names for row in offers.get((name, words), ())]
        for number, answer in zip(numbers, _answers(equals, [labels[each] for each in numbers]), strict=True):
            if answer and answer.bbox:
                size = sizes[photos[number]]
                scale = np.divide(size, answer.photo_size) if size and answer.photo_size else (1, 1)
                boxes[number] = answer.bbox * np.tile(scale, 2)
                scores[number] = np.nan if answer.score is None else answer.score
    return xywh_to_xyxy(boxes), scores


def _answers(equals: Sequence[Row], labels: Sequence[tuple[str, str]]) -> list[Row | None]:
    """For each occurrence of one phrase on one photo, given by its data set and split, the row that answers it."""
    answers: list[Row | None] = [None] * len(labels)
    for part in (slice(0, 2), slice(0, 1), slice(1, 2), slice(0)):  # both must agree, then either, then neither
        if not equals:
            break
        waiting = defaultdict(list)
        for place, label in enumerate(labels):
            if not answers[place]:
                waiting[label[part]].append(place)
        for wanted, places in waiting.items():
            fitting = [row for row in equals if (row.dataset, row.split)[part] == wanted]
            for place, row in zip(places, _share_out(fitting, len(places)), strict=False):
                answers[place] = row
        equals = [row for row in equals if (row.dataset, row.split)[part] not in waiting]
    return answers


def _share_out(rivals: Sequence[Row], occurrences: int) -> Sequence[Row]:
    """The best-scored box answers all occurrences. Without one, they go in order, and a box too many is an error."""
    if len(rivals) < 2:
        return rivals
    best, *others = sorted(rivals, key=_rank, reverse=True)
    tied = next((other for other in others if _rank(other) == _rank(best) and other.bbox != best.bbox), None)
    if not tied:
        return [best] * occurrences
    if len(rivals) > occurrences:
        raise ArcaError(
            f"{best.origin} and {tied.origin} give different boxes for '{best.text}' on {best.image}, and no score "
            "tells which is meant. Keep one of them, or give the better a higher score."
        )
    return rivals


def _rank(row: Row) -> tuple[bool, float]:
    return row.bbox is not None, -np.inf if row.score is None else row.score
