"""The `label` command."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.boxes import xyxy_to_xywh
from arca.cache.files import PathLike, publish
from arca.evaluate.grounding import examples_for, ground
from arca.extract.annotations import read_annotations
from arca.extract.devices import pick_device
from arca.train.runs import Run

logger = logging.getLogger(__name__)


def label(
    run: PathLike,
    cache: PathLike | None = None,
    *,
    out: PathLike,
    splits: Sequence[str] = (),
    extension: PathLike | None = None,
    device: str | None = None,
) -> Path:
    """Write the rows of these splits (all by default) as JSON Lines, each with its predicted box and a score."""
    out, where, fitted = Path(out), pick_device(device), Run(run)
    _require_replaceable(out)
    model, source = fitted.load_model(where, extension), fitted.open_cache(cache)
    rows = source.select(splits)
    if not rows.has_phrase.all():
        raise ArcaError(f"{source.path} has photos but no phrases. Run extract-features with an annotation file.")
    predictions = ground(model, examples_for(fitted, source, rows, where))
    columns = {
        "image": source.photos.names[rows.photos].tolist(),
        "text": rows.texts.tolist(),
        "bbox": xyxy_to_xywh(predictions.boxes_xyxy).tolist(),
        "split": rows.splits.tolist(),
        "dataset": rows.datasets.tolist(),
        "score": predictions.scores.astype(float).round(4).tolist(),
    }
    labelled = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    publish(out.resolve(), "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in labelled))
    logger.info(f"Labelled {len(rows):,} phrases.")
    return out


def _require_replaceable(path: Path) -> None:
    """Earlier predictions can be made again. Anything else may be someone's annotations."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        replaceable = path.is_file() and all(row.score is not None for row in read_annotations([path]))
    except ArcaError:
        replaceable = False
    if not replaceable:
        raise ArcaError(f"{path} exists, and holds something other than predictions. Choose another --out.")
