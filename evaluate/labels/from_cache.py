"""Labelling a cache's rows, each with its one best box."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.cache.outlines import RunLengths
from arca.evaluate.evaluator import Evaluator, require_use_for
from arca.evaluate.labels.content import Label, LabelledBox, Labels
from arca.evaluate.labels.destination import Destination
from arca.evaluate.prediction.outlining import open_segmenter, outline_in_cache
from arca.evaluate.prediction.results import Grounding, to_groundings
from arca.extract.annotations.corrections import REFERENT
from arca.extract.photos.decoding import require_present
from arca.train.runs import Run

logger = logging.getLogger(__name__)

CLASSES = (REFERENT,)
COLUMNS = ("image", "text", *"xywh", "split", "dataset", "score")


def label_cache(
    run: Run,
    cache_path: PathLike | None,
    splits: Sequence[str],
    destination: Destination,
    *,
    images: Path | None,
    min_score: float,
    masks: bool,
    extension: PathLike | None,
    device: torch.device,
) -> None:
    """Label the phrases of these splits, and leave out those whose box scores below `min_score`."""
    require_use_for(images, run, masks, "To label that folder, add --phrase.")
    model, cache = run.load_model(device, extension), run.open_cache(cache_path)
    rows = cache.select(splits)
    rows = rows.take(rows.has_phrase)
    if not rows:
        remedy = "Run extract-features with an annotation file, or give --images and --phrase."
        raise ArcaError(f"{cache.path} has no phrases on readable photos to label. {remedy}")
    photos, photo_of_row = cache.photos_of(rows)
    names, sizes = cache.photos.names[rows.photos].tolist(), cache.photos.sizes[rows.photos].tolist()
    destination.require_room_for(dict.fromkeys(names))
    if images:
        require_present(photos, images)
    run.warn_of_cuts(cache, rows)
    predictions = Evaluator(run.record, cache, rows, device, images).predict(model)
    groundings = list(to_groundings(predictions, rows.texts, rows.subject_spans, cache.settings, alternatives=False))
    kept = [row for row, found in enumerate(groundings) if found.score >= min_score]
    outlines: list[Any] = [None] * len(kept)
    if masks and images:
        boxes_xywh = [groundings[row].bbox for row in kept]
        outlines = outline_in_cache(open_segmenter(run, device), photos, images, photo_of_row[kept], boxes_xywh)
    labels = [
        _label(groundings[row], mask, names[row], sizes[row], split=rows.splits[row], dataset=rows.datasets[row])
        for row, mask in zip(kept, outlines, strict=True)
    ]
    by_photo = defaultdict(list)
    for label in labels:
        by_photo[label.image].append(label)
    destination.write(Labels(CLASSES, COLUMNS, lambda: labels, by_photo.values))
    left_out = f", and left out {len(rows) - len(kept):,} that score below {min_score}" if min_score else ""
    logger.info(f"Labelled {len(kept):,} phrases{left_out}.")


def _label(found: Grounding, mask: RunLengths | None, image: str, size: Sequence[int], **origin: str) -> Label:
    row: dict[str, Any] = {"image": image, "text": found.text, "bbox": found.bbox, **origin, "score": found.score}
    if found.presence is not None:
        row |= {"matches": [match.box_json() for match in found.matches], "presence": found.presence}
    if mask:
        row["segmentation"] = mask
    return Label(row, size, 0, [LabelledBox(found.bbox, found.score, mask)])
