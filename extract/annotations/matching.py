"""Matching the rows of a file of predictions or labels to a cache's rows, by their photos' names and their words."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arca.cache import ArcaError
from arca.cache.boxes import lists_to_xyxy, xywh_to_xyxy
from arca.cache.ragged import Ragged
from arca.cache.tables import Expressions, Table
from arca.extract.annotations import Row
from arca.extract.annotations.rows import Box
from arca.extract.coco import coco_id
from arca.extract.photos.finding import name_key, plain_path
from arca.extract.runtime.collector import without_cycle_collection
from arca.extract.text.tokens import split_words

OF_COCOS_DOWNLOADS = re.compile(r"coco|(train|val|test)20\d\d", re.IGNORECASE)
OTHER_PHOTO, OTHER_DOWNLOAD, OTHER_DEPTH, OTHER_SPELLING, SAME = 0, 1, 2, 1000, 1001


@dataclass(frozen=True)
class Answers(Table):
    """What a model or a file says about each of B phrases."""

    is_given: np.ndarray  # [B] whether there is an answer at all; finding nothing is one
    boxes_xyxy: np.ndarray  # [B, 4] the best single guess, or NaN
    scores: np.ndarray  # [B] its score, or NaN
    matches_xyxy: Ragged  # [B] lists of [4]
    presence: np.ndarray  # [B] NaN where it is not told


@without_cycle_collection()
def match_answers(
    offered: Sequence[Row], rows: Expressions, photo_names: Sequence[str], sizes: Sequence[Any]
) -> Answers:
    """Find the offered answer to each of the cache's rows, in the pixels of photos of these sizes.

    Rows match by photo and words. Among equals, the data set decides, then the split, then the score, then the order.
    """
    offers, wanted = defaultdict(list), defaultdict(list)
    for row in offered:
        offers[full_name(row), tuple(split_words(row.text or ""))].append(row)
    their_names = pair_names(photo_names, dict.fromkeys(name for name, _ in offers))
    photos = rows.photos.tolist()
    labels = list(zip(rows.datasets.tolist(), rows.splits.tolist(), strict=True))
    for number, (photo, text) in enumerate(zip(photos, rows.texts.tolist(), strict=True)):
        wanted[tuple(their_names[photo_names[photo]]), tuple(split_words(text))].append(number)

    boxes, (scores, presence) = np.full((len(rows), 4), np.nan), np.full((2, len(rows)), np.nan)
    is_given = np.zeros(len(rows), bool)
    matches: list[Any] = [()] * len(rows)
    for (names, words), numbers in wanted.items():
        equals = [row for name in names for row in offers.get((name, words), ())]
        for number, answer in zip(numbers, _answers(equals, [labels[each] for each in numbers]), strict=True):
            if not (answer and _has_answer(answer)):
                continue
            size = sizes[photos[number]]
            scale = np.tile(np.divide(size, answer.photo_size), 2) if size and answer.photo_size else np.ones(4)
            is_given[number] = True
            matches[number] = [box * scale for box in (answer.boxes if answer.matches is None else answer.matches)]
            presence[number] = np.nan if answer.presence is None else answer.presence
            if answer.boxes:
                boxes[number] = _best_guess(answer) * scale
                scores[number] = np.nan if answer.score is None else answer.score
    return Answers(is_given, xywh_to_xyxy(boxes), scores.astype(np.float32), lists_to_xyxy(matches), presence)


def _has_answer(row: Row) -> bool:
    return row.bbox is not None or row.bboxes is not None


def _best_guess(row: Row) -> Box:
    """Return a row's best-scored box, or its first if they have no score each."""
    return row.boxes[row.scores.index(max(row.scores)) if row.scores and not row.is_edited else 0]


def _answers(equals: Sequence[Row], labels: Sequence[tuple[str, str]]) -> list[Row | None]:
    """Choose a row, or None, for each occurrence of one phrase on one photo, given as (data set, split)."""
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
            for place, row in zip(places, _assign(fitting, len(places)), strict=False):
                answers[place] = row
        equals = [row for row in equals if (row.dataset, row.split)[part] not in waiting]
    return answers


def _assign(candidates: Sequence[Row], occurrences: int) -> Sequence[Row]:
    """Assign rows to a phrase's occurrences. The best-scored box answers all of them.

    If the best are tied, the rows go in order, and a box too many is an error.
    """
    if len(candidates) < 2:
        return candidates
    best, *others = sorted(candidates, key=_rank, reverse=True)
    tied = next((other for other in others if _rank(other) == _rank(best) and other.boxes != best.boxes), None)
    if not tied:
        return [best] * occurrences
    if len(candidates) > occurrences:
        raise ArcaError(
            f"{best.origin} and {tied.origin} give different boxes for '{best.text}' on {best.image}, and no score "
            "tells which is meant. Keep one of them, or give the better a higher score."
        )
    return candidates


def _rank(row: Row) -> tuple[bool, float]:
    """Return a sort key that prefers a row with an answer, and then a higher score."""
    return _has_answer(row), -np.inf if row.score is None else row.score


def full_name(row: Row) -> str:
    """Return the name of a row's photo, with the annotation file's folder if the name starts from there."""
    return os.path.abspath(os.path.join(row.folder, row.image)) if row.folder else row.image  # noqa: PTH100, PTH118


def pair_names(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, list[str]]:
    """Map each of our photos' names to those of theirs that mean the same photo. Each must be the other's closest."""
    pairs: dict[str, list[str]] = {name: [] for name in ours}
    by_file, by_folder = defaultdict(list), defaultdict(list)
    for name in pairs:
        by_file[name_key(name)].append(name)
        by_folder[name_key(name), plain_path(name).parent.name].append(name)
    for name in theirs:
        if name in pairs:
            pairs[name].append(name)
            continue
        # Frames of many videos share their file names, so those in a folder of the same name are tried first.
        key = name_key(name)
        for meant in _closest(name, by_folder[key, plain_path(name).parent.name]) or _closest(name, by_file[key]):
            pairs[meant].append(name)
    return {name: found if len(found) < 2 else _closest(name, found) for name, found in pairs.items()}


def _closest(name: str, others: Sequence[str]) -> list[str]:
    """Return the other names that are closest to `name`, or raise an error if those mean different photos."""
    closeness = {other: _closeness(name, other) for other in others}
    most = max(closeness.values(), default=OTHER_PHOTO)
    closest = [other for other in others if closeness[other] == most != OTHER_PHOTO]
    if any(_closeness(closest[0], other) == OTHER_PHOTO for other in closest):
        raise ArcaError(f"The photo {name} could be {' or '.join(closest[:3])}. Name it with its folder.")
    return closest


def _closeness(first: str, second: str) -> int:
    """Rate how surely two names with one `name_key` mean the same photo, from `OTHER_PHOTO` to `SAME`.

    Between those lie two downloads of COCO, one path that ends in the other (plus one for each folder that they share),
    and another spelling of one path. A user's own name keeps its folders: thumbs/1.jpg is not 1.jpg.
    """
    one, other = plain_path(first), plain_path(second)
    if one == other:
        return SAME if first == second else OTHER_SPELLING
    shorter, longer = sorted((one.parent.parts, other.parent.parts), key=len)
    is_coco = coco_id(first) is not None
    if longer[len(longer) - len(shorter) :] == shorter and (is_coco or one.is_absolute() or other.is_absolute()):
        return OTHER_DEPTH + len(shorter)
    is_download = one.name != other.name or any(map(OF_COCOS_DOWNLOADS.search, (one.name, *shorter[-1:], *longer[-1:])))
    return OTHER_DOWNLOAD if is_coco and is_download else OTHER_PHOTO
