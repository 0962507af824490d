"""The `predict` command."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.evaluate.prediction.drawing import draw, require_drawable, save_drawing
from arca.evaluate.prediction.grounder import Grounder, require_words
from arca.extract.photos.decoding import opened, reading

logger = logging.getLogger(__name__)


def predict(
    run: PathLike,
    photo: PathLike,
    phrases: Sequence[str],
    *,
    top: int = 1,
    draw_to: PathLike | None = None,
    extension: PathLike | None = None,
    device: str | None = None,
) -> list[dict[str, Any]]:
    """For each phrase, a `Grounding`'s fields, with `top` - 1 alternatives. For many photos, keep a `Grounder`."""
    phrases = [phrases] if isinstance(phrases, str) else phrases
    if top < 1:
        raise ArcaError(f"--top should be at least 1, not {top}.")
    require_words(phrases)
    with reading(photo), Path(photo).open("rb") as file, opened(file):  # before the models load
        pass
    if draw_to:
        require_drawable(Path(draw_to), Path(photo))
    grounder = Grounder(run, extension=extension, device=device)
    encoded = grounder.encode(photo)
    groundings = grounder(encoded, phrases)
    if groundings and top > (most := 1 + len(groundings[0].alternatives)):
        logger.warning(f"--top is {top}, but this run gives at most {most} for a phrase.")
    if draw_to:
        save_drawing(draw(encoded, groundings, top), Path(draw_to))
    return [
        {"text": each.text, **asdict(each), "subject": each.subject}
        | {"alternatives": [asdict(thing) for thing in each.alternatives[: top - 1]]}
        for each in groundings
    ]
