"""The one place where older caches and runs are brought up to date, as they are read. Their files stay as they are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arca.cache.ragged import Ragged
from arca.cache.tables import NO_OUTLINE, Expressions, Photos, Table, unknown_fingerprints

# Each column that a table has gained, with what fills it for so many rows.
ADDED_COLUMNS: dict[type[Table], dict[str, Callable[[int], np.ndarray | Ragged]]] = {
    Photos: {"fingerprints": unknown_fingerprints},  # in format 3
    Expressions: {  # in format 5
        "several_xyxy": Ragged.without_boxes,
        "lists_nothing": lambda rows: np.zeros(rows, bool),
        "outlines": lambda rows: np.full(rows, NO_OUTLINE, np.int32),
    },
}


def with_all_columns(table: type[Table], columns: dict[str, Any]) -> dict[str, Any]:
    """Fill in the columns that a table has gained since these were stored."""
    rows = len(next(iter(columns.values())))
    return {name: fill(rows) for name, fill in ADDED_COLUMNS.get(table, {}).items() if name not in columns} | columns


def add_fields(record: dict[str, Any]) -> None:
    """Give a manifest or a run's record, in place, the fields that later formats have gained."""
    version, is_run = record["format_version"], "recipe" in record
    if version < 2:  # anchors were ranked by objectness alone
        record["features" if is_run else "settings"]["detector"].setdefault("area_weight", 0.0)
    if version < 3 and is_run:  # the list of train photos had no digest
        record.setdefault("photos_sha256", "")
    if version < 4:  # words were always looked up in a table, and a run did not list those of its train phrases
        record["features" if is_run else "settings"]["text"].setdefault("word_vectors", "table")
        if is_run:
            record.setdefault("train_phrase_words", [])
