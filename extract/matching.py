"""Finding the rows of a file of predictions or labels that belong to a cache's rows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from arca.cache.boxes import xywh_to_xyxy
from arca.cache.tables import Expressions
from arca.extract.annotations import Row
from arca.extract.photo_files import photo_key
from arca.extract.text.tokens import split_words


def match_boxes(
    offered: Sequence[Row], rows: Expressions, photo_names: Sequence[str], sizes: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """[B, 4] boxes and [B] scores, NaN where there is none.

    Rows match by photo and words. Among equals, the data set decides, then the split, then the order.
    """
    waiting = defaultdict(list)
    for row in offered:
        waiting[photo_key(row.image), *split_words(row.text or "")].append(row)
    keys, boxes = [photo_key(name) for name in photo_names], np.full((len(rows), 4), np.nan)
    scores = np.full(len(rows), np.nan, np.float32)
    for number, (photo, text, dataset, split) in enumerate(
        zip(rows.photos, rows.texts, rows.datasets, rows.splits, strict=True)
    ):
        if equals := waiting[keys[photo], *split_words(text)]:
            equals.remove(row := max(equals, key=lambda each: (each.dataset == dataset, each.split == split)))
            if row.bbox:
                scale = np.divide(sizes[photo], row.photo_size) if sizes[photo] and row.photo_size else (1, 1)
                boxes[number] = row.bbox * np.tile(scale, 2)
                scores[number] = np.nan if row.score is None else row.score
    return xywh_to_xyxy(boxes), scores
