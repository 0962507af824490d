"""The `label` command, which writes the boxes that a run predicts for a cache's rows or for a folder of photos."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from arca.cache import ArcaError
from arca.cache.files import PathLike, local_path
from arca.evaluate.labels.destination import Destination
from arca.evaluate.labels.from_cache import label_cache
from arca.evaluate.labels.from_folder import label_folder
from arca.extract.runtime.devices import pick_device
from arca.train.runs import Run


def label(
    run: PathLike,
    cache: PathLike | None = None,
    *,
    out: PathLike,
    splits: Sequence[str] = (),
    images: PathLike | None = None,
    phrases: Sequence[str] = (),
    file_format: str | None = None,
    min_score: float = 0.0,
    masks: bool = False,
    extension: PathLike | None = None,
    device: str | None = None,
) -> Path:
    """Write labels, and return `out`.

    With `phrases`, each photo in the folder `images` gets the matches of each phrase, which is a class. A call that
    was interrupted goes on where it stopped. Without, the cache's rows in `splits` (all by default) each get their best
    box; `images` then serves `masks`, or a fine-tuned run whose photos have moved.

    `file_format` is jsonl, json, csv, coco or yolo. By default it follows the ending of `out`, and a .zip is COCO for
    CVAT. Boxes that score below `min_score` are left out.
    """
    phrases = [phrases] if isinstance(phrases, str) else list(phrases)
    folder = local_path(images) if images else None
    if not 0 <= min_score <= 1:
        raise ArcaError(f"--min-score should be from 0 to 1, not {min_score:g}.")
    if phrases and (cache or splits):
        raise ArcaError(
            "--phrase labels a folder, so it takes no cache and no --split. Put quotation marks around each phrase."
        )
    if phrases and not folder:
        raise ArcaError("--phrase needs the folder of photos to label. Name it with --images.")
    options: dict[str, Any] = {"min_score": min_score, "masks": masks, "extension": extension}
    options["device"] = pick_device(device)
    destination = Destination(out, file_format, masks)
    if phrases and folder:
        label_folder(Run(run), folder, phrases, destination, **options)
    else:
        label_cache(Run(run), cache, splits, destination, images=folder, **options)
    return destination.path
