"""The `report` command, which gathers what the page shows and fills its template, page.html."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.files import PathLike, local_path, publish
from arca.cache.tables import TRAIN, Expressions
from arca.evaluate.evaluator import Evaluator
from arca.evaluate.prediction.results import Grounding, to_groundings
from arca.evaluate.reports import pictures
from arca.evaluate.reports.verdicts import (
    VERDICTS,
    EvaluatedRun,
    calibrations,
    match_table,
    score_tables,
    verdict_table,
)
from arca.evaluate.scoring.caveats import exposure, unchanged_share
from arca.extract.runtime.devices import pick_device
from arca.extract.text.tokens import count_cut
from arca.train.runs import Run

MARK = b'<meta name="generator" content="arca">'
MOST_PHOTOS = 3000  # in the gallery; the scores cover all


def report(
    runs: PathLike | Iterable[PathLike],
    cache: PathLike | None = None,
    *,
    images: PathLike,
    out: PathLike,
    splits: Sequence[str] = (),
    extension: PathLike | None = None,
    device: str | None = None,
) -> Path:
    """Write one self-contained page on a run, or on several side by side. By default, of every split but train."""
    from jinja2 import Environment, FileSystemLoader

    out = local_path(out)
    torch_device = pick_device(device)
    _require_replaceable(out)
    loaded_runs = [Run(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    caches = [run.open_cache(cache) for run in loaded_runs]
    selections = [_rows(each, splits) for each in caches]
    if len(set(map(_identity, caches, selections, strict=True))) > 1:
        raise ArcaError("These runs' caches hold different rows. Name one cache that serves them all.")
    rows = selections[0]
    photos, photo_of_row = caches[0].photos_of(rows)
    shown = np.sort(np.random.default_rng(0).permutation(len(photos))[:MOST_PHOTOS])
    jpegs = dict(zip(shown.tolist(), pictures.thumbnails(photos.take(shown), Path(images)), strict=True))
    has_extension = any(run.record.extension for run in loaded_runs)
    evaluated = []
    for run, own_cache, own_rows in zip(loaded_runs, caches, selections, strict=True):
        run.warn_of_cuts(own_cache, own_rows)
        model = run.load_model(torch_device, extension if run.record.extension or not has_extension else None)
        evaluated.append(EvaluatedRun(Evaluator(run.record, own_cache, own_rows, torch_device, images), model))
    names = [run.path.resolve().name for run in loaded_runs]
    names = names if len(set(names)) == len(names) else [str(run.path) for run in loaded_runs]

    boxed = rows.is_annotated
    calibrated = dict(zip(names, calibrations(rows, evaluated), strict=False))
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").render(
        runs=[
            {
                "name": name,
                "record": run.record,
                "seen": exposure(caches[0], rows, run),
                "unchanged": unchanged_share(caches[0], rows.take(boxed), each.predictions.boxes_xyxy[boxed], run),
                "cut": count_cut(own_rows, run.record.max_words, run.record.features.text),
                "strips": pictures.prototype_strips(each, photos.sizes, jpegs),
            }
            for name, run, own_rows, each in zip(names, loaded_runs, selections, evaluated, strict=True)
        ],
        counts={"phrases": len(rows), "photos": len(photos), "shown": len(shown)},
        unreadable=caches[0].unreadable_rows,
        scores=score_tables(rows, photos.sizes[photo_of_row], evaluated),
        verdicts=verdict_table(rows, evaluated),
        matches=match_table(rows, evaluated),
        calibrations=calibrated,
        reliability=calibrated and pictures.reliability_diagram(calibrated),
        curves=pictures.training_curves({name: run.metrics() for name, run in zip(names, loaded_runs, strict=True)}),
        thumbnails={photo: pictures.data_uri(jpeg) for photo, jpeg in jpegs.items()},
        gallery={
            "runs": names,
            "verdicts": VERDICTS,
            "photos": {photo: [photos.names[photo], *photos.sizes[photo].tolist()] for photo in jpegs},
            "rows": list(_gallery_rows(rows, np.flatnonzero(np.isin(photo_of_row, shown)), evaluated, caches[0])),
        },
    )
    publish(out.resolve(), page)
    return out


def _rows(cache: Cache, splits: Sequence[str]) -> Expressions:
    """Select the phrases to show. By default those are of every split but train, or of train if there is no other."""
    rows = cache.select(splits)
    rows = rows.take(rows.has_phrase)
    if not rows:
        raise ArcaError(f"{cache.path} has no phrases to show. Run extract-features with an annotation file.")
    return rows if splits else rows.take(rows.splits != TRAIN) or rows


def _identity(cache: Cache, rows: Expressions) -> tuple[Any, ...]:
    """Give all that must be equal for two runs' rows to be shown side by side."""
    targets = rows.targets_xyxy
    truth = rows.is_annotated.tobytes(), targets.counts.tobytes(), targets.values.tobytes()
    return tuple(cache.photos.ids[rows.photos]), tuple(rows.texts), tuple(rows.splits), truth


def _gallery_rows(rows: Expressions, shown: np.ndarray, runs: Sequence[EvaluatedRun], cache: Cache) -> Iterator[Any]:
    """Describe the `shown` rows for gallery.js, each with its true boxes and every run's answer."""
    phrases = rows.texts[shown], rows.subject_spans[shown], cache.settings
    by_run = [to_groundings(run.predictions.take(shown), *phrases, alternatives=False, decimals=2) for run in runs]
    truths = zip(rows.targets_xyxy[shown].lists(), rows.is_annotated[shown], strict=True)
    for row, (targets_xyxy, is_annotated), *groundings in zip(shown, truths, *by_run, strict=True):
        text = groundings[0].text
        start, end = groundings[0].subject_span
        yield {
            "photo": int(runs[0].examples.photos[row]),
            "text": [text[:start], text[start:end], text[end:]],
            "split": rows.splits[row],
            "dataset": rows.datasets[row],
            "truth": list(map(_pixels, targets_xyxy)) if is_annotated else None,
            "answers": [_answer(found, int(run.verdicts[row])) for found, run in zip(groundings, runs, strict=True)],
        }


def _answer(found: Grounding, verdict: int) -> dict[str, Any]:
    return {
        "box": _pixels(found.box_xyxy),
        "score": found.score,
        "matches": [[*_pixels(match.box_xyxy), match.score] for match in found.matches],
        "presence": found.presence,
        "related": found.related and _pixels(found.related.box_xyxy),
        "verdict": verdict,
    }


def _pixels(box_xyxy: np.ndarray) -> list[int]:
    return [round(corner) for corner in box_xyxy.tolist()]


def _require_replaceable(path: Path) -> None:
    """Refuse a path that is not a web page's, or that holds anything but an earlier report."""
    if path.suffix.lower() not in ("", ".htm", ".html"):
        raise ArcaError(f"A report is a web page, so --out {path} should end in .html.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(500)
        if not start or MARK in start:
            return
    if path.exists():
        raise ArcaError(f"{path} exists, and is not an earlier report. Choose another --out.")
