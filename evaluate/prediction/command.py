"""The `predict` command, which finds what phrases refer to in one photo."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from arca import evaluate
from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.evaluate.prediction.drawing import draw, require_drawable, save_drawing
from arca.evaluate.prediction.encoding import start_encoding
from arca.evaluate.prediction.wording import require_words
from arca.extract.photos.decoding import opened, reading
from arca.train.records import RunFolder

logger = logging.getLogger(__name__)


def predict(
    run: PathLike,
    photo: PathLike,
    phrases: Sequence[str],
    *,
    top: int = 1,
    draw_to: PathLike | None = None,
    masks: bool = False,
    extension: PathLike | None = None,
    device: str | None = None,
) -> list[dict[str, Any]]:
    """Find each phrase in a photo, and return what `predict --json` prints.

    Each phrase gets its matches, its best box and `top` - 1 alternatives. With `masks`, each box is outlined. This
    loads the models at every call, so keep a `Grounder` for many photos.
    """
    phrases = [phrases] if isinstance(phrases, str) else phrases
    if top < 1:
        raise ArcaError(f"--top should be at least 1, not {top}.")
    require_words(phrases)
    with reading(photo), Path(photo).open("rb") as file, opened(file):
        pass  # A photo that cannot be read is refused before the models load.
    if draw_to:
        require_drawable(Path(draw_to), Path(photo))
    folder = RunFolder(run)
    # The head needs torch, which `evaluate.Grounder` imports. That takes as long as all the vision models' work.
    with ThreadPoolExecutor(1) as pool:
        early = start_encoding(pool, photo, folder.models(), device)
        options: dict[str, Any] = {"masks": masks, "extension": extension, "device": device}
        grounder = evaluate.Grounder(folder.path.absolute(), lazy=bool(early), **options)
        encoded = grounder.encode(early.result() if early else photo)
    # A light head is done sooner on one thread. On a busy machine, several can wait a second for each other.
    with threadpool_limits(1 if early and not masks else None):
        groundings = grounder(encoded, phrases)
    if groundings and top > (most := 1 + len(groundings[0].alternatives)):
        logger.warning(f"--top is {top}, but this run gives at most {most} for a phrase.")
    if masks:
        groundings = grounder.with_masks(encoded, groundings, top)
    if draw_to:
        save_drawing(draw(encoded, groundings, top), Path(draw_to))
    return [grounding.to_json(top) for grounding in groundings]
