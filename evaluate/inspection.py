"""The `inspect` command, which describes a cache, a run or an annotation file."""

from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import Cache
from arca.cache.boxes import covered
from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike, is_url
from arca.cache.manifest import Manifest
from arca.cache.settings import ANCHORS
from arca.cache.shards import ShardFolder
from arca.cache.tables import strings
from arca.evaluate.scoring.metrics import percent
from arca.extract.annotations import read_annotations
from arca.extract.annotations.recognition import NoDatasetError, files_at
from arca.extract.text.tokens import warn_of_cuts
from arca.train.records import WITHIN_RUN, RunRecord, run_folder

PIECE = 10_000  # rows at a time; each is compared with all K anchors


def inspect(path: PathLike, *, verify: bool = False) -> dict[str, Any]:
    """Describe what a cache, a run or an annotation file holds. `verify` also checks every file of a cache or a run."""
    if is_url(path) or Manifest.is_in(path):
        return _describe_cache(path, verify)
    path = Path(path)
    if not path.is_file() and RunRecord.is_in(folder := run_folder(path)):
        return _describe_run(folder, verify)
    if not path.exists():
        raise ArcaError(f"{path} does not exist.")
    try:
        files = files_at(path)
    except NoDatasetError as error:
        raise ArcaError(f"{path} is no cache, run or annotation file, and no data set's folder.") from error
    return _describe_annotations(files) | ({"verified": True} if verify else {})  # reading checks every row


def _describe_cache(path: PathLike, verify: bool) -> dict[str, Any]:
    manifest = Manifest.read(path)
    shards = manifest.shards()
    folder = ShardFolder(path, manifest.store)
    if verify and (damaged := [f"{folder.cache}/{shard.path}" for shard in shards if not folder.is_intact(shard)]):
        raise ArcaError(f"Some shards are missing or damaged. extract-features recomputes them.{listing(damaged)}")
    return {
        "kind": "cache",
        "format_version": manifest.format_version,
        "store": manifest.store,
        "finished": manifest.contents is not None,
        "verified": verify,
        "stored_photos": sum(shard.rows for shard in manifest.features.get(ANCHORS, ())),
        "shards": len(shards),
        "bytes": sum(shard.bytes for shard in shards),
        "unreadable_photos": list(manifest.contents.unreadable_photos) if manifest.contents else [],
        "earlier_experts": [expert.name for expert in manifest.earlier_experts],
        "earlier_words": [each.settings.model_dump(mode="json") for each in manifest.text_shards()[1:]],
        "features": manifest.settings.summary(),
        "splits": _cached_splits(Cache(path)) if manifest.contents else {},
    }


def _cached_splits(cache: Cache) -> dict[str, Any]:
    """Count each split's rows, and compute its recall@K on those with a single box."""
    rows = cache.expressions
    warn_of_cuts(rows, cache.settings.text.max_tokens, cache.settings.text, cache.path)
    photos, photo_of_row = cache.photos_of(rows)
    anchors_xyxy = cache.stored_anchors(photos.ids).boxes_xyxy
    pieces = np.array_split(np.arange(len(rows)), 1 + len(rows) // PIECE)
    reachable = np.concatenate([covered(anchors_xyxy[photo_of_row[some]], rows.boxes_xyxy[some]) for some in pieces])
    splits = _count_by_split(rows.splits, rows.photos, rows.has_phrase, rows.targets_xyxy.counts, rows.has_no_target)
    for split, counts in splits.items():
        scored = (rows.splits == split) & rows.has_true_box
        counts["recall_at_k"] = percent(reachable[scored]) if scored.any() else None
    return splits


def _describe_annotations(files: list[Path]) -> dict[str, Any]:
    rows = read_annotations(files)
    boxes = np.array([len(row.boxes) if row.score is None else 0 for row in rows])
    has_no_target = np.array([row.bboxes == () and row.score is None for row in rows])
    splits, photos = strings(row.split for row in rows), strings(row.image for row in rows)
    counts = _count_by_split(splits, photos, np.ones(len(rows), bool), boxes, has_no_target)
    return {"kind": "annotations", "datasets": list(dict.fromkeys(row.dataset for row in rows)), "splits": counts}


def _count_by_split(
    splits: np.ndarray, photos: np.ndarray, has_phrase: np.ndarray, boxes: np.ndarray, has_no_target: np.ndarray
) -> dict[str, Any]:
    """Count rows, photos and annotated boxes, and the rows with none or several targets if there are any."""
    unusual = {"no_target": has_no_target, "several_targets": boxes > 1}
    counts = {}
    for split in dict.fromkeys(splits.tolist()):
        rows = splits == split
        counts[split] = {
            "expressions": int(has_phrase[rows].sum()),
            "photos": len(set(photos[rows].tolist())),
            "boxes": int(boxes[rows].sum()),
        }
        if any(map(np.any, unusual.values())):
            counts[split] |= {name: int(among[rows].sum()) for name, among in unusual.items()}
    return counts


def _describe_run(path: Path, verify: bool) -> dict[str, Any]:
    from arca.evaluate.prediction.outlining import SEGMENTER_FILE, segmenter_of
    from arca.extract import segmenter
    from arca.extract.models import verify_models
    from arca.train.runs import METRICS, Run

    run = Run(path)
    if verify:
        run.weights()  # Reading these two checks them.
        run.train_photos()
        if (path / METRICS).is_file() and len(run.metrics()) != run.record.recipe.epochs:
            raise ArcaError(f"{path / METRICS} is cut off. The run works without it.")
        if run.record.features.detector.source.startswith(WITHIN_RUN):  # an export
            verify_models(run.models())
        if (path / SEGMENTER_FILE).is_file():
            segmenter.REGISTRY.verified_path(segmenter_of(run))
    status = {"kind": "run", "finished": run.finished, "verified": verify, "max_words": run.record.max_words or None}
    record = run.record.model_dump(mode="json", exclude={"vocabulary", "train_phrase_words", "widths"})
    return status | record | {"features": run.record.features.summary(), "metrics": run.metrics()}
