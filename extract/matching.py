"""Finding the rows of a file of predictions or labels that belong to a cache's rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from arca.cache import ArcaError
from arca.cache.boxes import xywh_to_xyxy
from arca.cache.tables import Expressions
from arca.extract.annotations import Row
from arca.extract.coco import coco_id
from arca.extract.photo_files import plain_path
from arca.extract.text.tokens import split_words


def match_boxes(
    offered: Sequence[Row], rows: Expressions, photo_names: Sequence[str], sizes: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """[B, 4] boxes and [B] scores, NaN where there is none.

    Rows match by photo and words. Among equals, the data set decides, then the split, then the order. Where a phrase is
    offered more often than it occurs, its best-scored box counts.
    """
    offers, wanted = defaultdict(list), defaultdict(list)
    for row in offered:
        offers[row.image, tuple(split_words(row.text or ""))].append(row)
    their_names = pair_names(photo_names, dict.fromkeys(row.image for row in offered))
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
    for same_dataset, same_split in [(True, True), (True, False), (False, True), (False, False)]:
        groups = defaultdict(list)
        for place, (dataset, split) in enumerate(labels):
            if not answers[place]:
                groups[same_dataset and dataset, same_split and split].append(place)
        for group, places in groups.items():
            fitting = [row for row in equals if (same_dataset and row.dataset, same_split and row.split) == group]
            chosen = [_best(fitting)] * len(places) if len(fitting) > len(places) else fitting
            for place, row in zip(places, chosen, strict=False):
                answers[place] = row
            equals = [row for row in equals if (same_dataset and row.dataset, same_split and row.split) != group]
        if not equals:
            break
    return answers


def _best(rivals: Sequence[Row]) -> Row:
    """The order of a file must not decide a score, so a tie between different boxes is an error."""
    best, *others = sorted(rivals, key=_rank, reverse=True)
    for other in others:
        if _rank(other) == _rank(best) and other.bbox != best.bbox:
            raise ArcaError(
                f"{best.origin} and {other.origin} give different boxes for '{best.text}' on {best.image}, and no "
                "score tells which is meant. Keep one of them, or give the better a higher score."
            )
    return best


def _rank(row: Row) -> tuple[bool, float]:
    return row.bbox is not None, -np.inf if row.score is None else row.score


def pair_names(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, list[str]]:
    """For each of our photos' names, those of theirs that mean it. Each goes to the name that it resembles most."""
    pairs: dict[str, list[str]] = {name: [] for name in ours}
    namesakes = defaultdict(list)
    for name in pairs:
        namesakes[_key(name)].append(name)
    for name in theirs:
        for meant in [name] if name in pairs else _nearest(name, namesakes[_key(name)]):
            pairs[meant].append(name)
    # Beside a/1.jpg itself, b/1.jpg is another photo.
    return {
        name: [each for each in found if name not in found or not _are_apart(name, each)]
        for name, found in pairs.items()
    }


def _nearest(name: str, namesakes: Sequence[str]) -> Sequence[str]:
    nearest = [each for each in namesakes if not _are_apart(name, each)] or namesakes
    if any(_are_apart(nearest[0], each) for each in nearest):
        raise ArcaError(f"The photo {name} could be {' or '.join(nearest[:3])}. Name it with its folder.")
    return nearest


def _are_apart(first: str, second: str) -> bool:
    """Whether two namesakes lie in different folders, and not merely at different depths of one."""
    folders = (reversed(plain_path(name).parent.parts) for name in (first, second))
    return any(ours != theirs for ours, theirs in zip(*folders, strict=False))


def _key(name: str) -> int | str:
    """COCO's photos have other names and folders in each download, and so go by their number."""
    return str(plain_path(name)) if (number := coco_id(name)) is None else number
