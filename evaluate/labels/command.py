"""The `label` command."""

import logging
from collections.abc import Sequence
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.boxes import xyxy_to_xywh
from arca.cache.files import PathLike, local_path
from arca.evaluate.labels.formats import WRITERS, choose_format, require_replaceable
from arca.evaluate.prediction.on_cache import examples_for, require_use_for_images
from arca.extract.annotations.corrections import seal
from arca.extract.runtime.devices import pick_device
from arca.train.model.interface import ground
from arca.train.runs import Run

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
    out, where, fitted = local_path(out), pick_device(device), Run(run)
    write = WRITERS[choose_format(out, file_format)]
    require_replaceable(out)
    require_use_for_images(fitted, images)
    model, source = fitted.load_model(where, extension), fitted.open_cache(cache)
    rows = source.select(splits)
    if not (rows := rows.take(rows.has_phrase)):
        raise ArcaError(
            f"{source.path} has no phrases on readable photos to label. Run extract-features with an annotation file."
        )
    fitted.warn_of_cuts(source, rows)
    predictions = ground(model, examples_for(fitted.record, source, rows, where, images))
    columns = {
        "image": source.photos.names[rows.photos].tolist(),
        "text": rows.texts.tolist(),
        "bbox": xyxy_to_xywh(predictions.boxes_xyxy).tolist(),
        "split": rows.splits.tolist(),
        "dataset": rows.datasets.tolist(),
        "score": predictions.scores[:, 0].tolist(),
    }
    labelled = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    sizes = dict(zip(source.photos.names.tolist(), source.photos.sizes.tolist(), strict=True))
    write(out.resolve(), list(labelled), sizes)
    seal(out)
    logger.info(f"Labelled {len(rows):,} phrases.")
    return out
