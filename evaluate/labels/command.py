"""The `label` command, which writes a cache's rows with the boxes that a run predicts."""

import logging
from collections.abc import Sequence
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.files import PathLike, local_path
from arca.evaluate.evaluator import Evaluator, open_run
from arca.evaluate.labels.formats import WRITERS, choose_format, require_replaceable, to_label
from arca.evaluate.prediction.results import to_groundings
from arca.extract.annotations.corrections import seal
from arca.extract.runtime.devices import pick_device

logger = logging.getLogger(__name__)


def label(
    run: PathLike,
    cache: PathLike | None = None,
    *,
    out: PathLike,
    splits: Sequence[str] = (),
    file_format: str | None = None,
    images: PathLike | None = None,
    extension: PathLike | None = None,
    device: str | None = None,
) -> Path:
    """Write the rows of these splits (all by default), each with its predicted box and a score.

    `file_format` is jsonl, json, csv or coco. By default it follows the ending of `out`, and a .zip is COCO for CVAT.
    `images` is for a fine-tuned run, if the photos are not where they were during its fit.
    """
    out = local_path(out)
    torch_device = pick_device(device)
    write = WRITERS[choose_format(out, file_format)]
    require_replaceable(out)
    loaded_run, model, loaded_cache = open_run(run, cache, images, extension, torch_device)
    rows = loaded_cache.select(splits)
    rows = rows.take(rows.has_phrase)
    if not rows:
        remedy = "Run extract-features with an annotation file."
        raise ArcaError(f"{loaded_cache.path} has no phrases on readable photos to label. {remedy}")
    loaded_run.warn_of_cuts(loaded_cache, rows)
    predictions = Evaluator(loaded_run.record, loaded_cache, rows, torch_device, images).predict(model)
    groundings = to_groundings(predictions, rows.texts, rows.subject_spans, loaded_cache.settings, alternatives=False)
    photos = loaded_cache.photos
    labels = list(map(to_label, groundings, photos.names[rows.photos], rows.splits, rows.datasets))
    write(out.resolve(), labels, dict(zip(photos.names.tolist(), photos.sizes.tolist(), strict=True)))
    seal(out)
    logger.info(f"Labelled {len(rows):,} phrases.")
    return out
