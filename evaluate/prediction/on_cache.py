"""A cache's rows as the examples that a run reads."""

import torch

from arca.cache import ArcaError, Cache
from arca.cache.files import PathLike
from arca.cache.tables import Expressions
from arca.train.data.examples import EncodedRows, Examples
from arca.train.model.methods import photo_folder
from arca.train.runs import Run, RunRecord


def examples_for(
    record: RunRecord, cache: Cache, rows: Expressions, device: torch.device, images: PathLike | None = None
) -> Examples:
    """A run that fine-tunes reads photos: from `images`, or else from where it was fitted on them."""
    folder = photo_folder(record.recipe, images or record.images)
    encoded = EncodedRows.from_cache(
        cache, rows.cut_to(record.features.text.max_tokens), record.features.experts, folder
    )
    return record.method.examples(encoded, record.vocabulary, device)


def require_use_for_images(run: Run, images: PathLike | None) -> None:
    if images and not run.record.method.fine_tunes:
        raise ArcaError(
            f"{run.path} reads a cache alone, so --images would be ignored. For other photos, run extract-features on "
            "them with their phrases, and name that cache after the run."
        )
