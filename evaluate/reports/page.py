"""Gathering what the page shows, and filling its template."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.files import PathLike, local_path, publish
from arca.cache.tables import TRAIN, Expressions
from arca.evaluate.reports import pictures
from arca.evaluate.reports.verdicts import UNSCORED, VERDICTS, Judged, judge, score_tables, verdict_table
from arca.evaluate.scoring.exposure import exposure
from arca.evaluate.scoring.truth import unchanged_share
from arca.extract.runtime.devices import pick_device
from arca.extract.text.tokens import character_span, count_cut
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

    out, where = local_path(out), pick_device(device)
    _require_replaceable(out)
    fitted = [Run(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    caches = [run.open_cache(cache) for run in fitted]
    selections = [_rows(source, splits) for source in caches]
    rows, (photos, photo_of_row) = selections[0], caches[0].photos_of(selections[0])
    if any(_identity(*pair) != _identity(caches[0], rows) for pair in zip(caches[1:], selections[1:], strict=True)):
        raise ArcaError("These runs' caches hold different rows. Name one cache that serves them all.")
    shown = np.sort(np.random.default_rng(0).permutation(len(photos))[:MOST_PHOTOS])
    jpegs = dict(zip(shown.tolist(), pictures.thumbnails(photos.take(shown), Path(images)), strict=True))
    judged, has_extension = [], any(run.record.extension for run in fitted)
    for run, source, selection in zip(fitted, caches, selections, strict=True):
        run.warn_of_cuts(source, selection)
        own_extension = extension if run.record.extension or not has_extension else None
        judged.append(judge(run, source, selection, images, own_extension, where))
    names = [run.path.resolve().name for run in fitted]
    names = names if len(set(names)) == len(names) else [str(run.path) for run in fitted]

    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").render(
        runs=[
            {
                "name": name,
                "record": each.run.record,
                "seen": exposure(caches[0], rows, each.run),
                "unchanged": _unchanged(caches[0], rows, each),
                "cut": count_cut(rows, each.run.record.max_words),
                "strips": pictures.prototype_strips(each, photos.sizes, jpegs),
            }
            for name, each in zip(names, judged, strict=True)
        ],
        counts={"phrases": len(rows), "photos": len(photos), "shown": len(shown)},
        unreadable=len(caches[0].as_annotated) - len(caches[0].expressions),
        scores=score_tables(rows, photos.sizes[photo_of_row], judged),
        verdicts=verdict_table(judged),
        curves=pictures.training_curves({name: run.metrics() for name, run in zip(names, fitted, strict=True)}),
        thumbnails={photo: pictures.data_uri(jpeg) for photo, jpeg in jpegs.items()},
        gallery={
            "runs": names,
            "verdicts": VERDICTS,
            "photos": {photo: [photos.names[photo], *photos.sizes[photo].tolist()] for photo in jpegs},
            "rows": [_entry(rows, row, judged) for row in np.flatnonzero(np.isin(photo_of_row, shown)).tolist()],
        },
    )
    publish(out.resolve(), page)
    return out


def _rows(cache: Cache, splits: Sequence[str]) -> Expressions:
    rows = cache.select(splits)
    rows = rows.take(rows.has_phrase)
    if not rows:
        raise ArcaError(f"{cache.path} has no phrases to show. Run extract-features with an annotation file.")
    return rows if splits else rows.take(rows.splits != TRAIN) or rows


def _unchanged(cache: Cache, rows: Expressions, run: Judged) -> float:
    predicted_xyxy, has_anchors = run.predictions.boxes_xyxy[rows.has_true_box], run.run.record.method.HAS_ANCHORS
    return unchanged_share(cache, rows.take(rows.has_true_box), predicted_xyxy, has_anchors)


def _identity(cache: Cache, rows: Expressions) -> Any:
    return cache.photos.ids[rows.photos].tolist(), rows.texts.tolist(), rows.splits.tolist(), rows.boxes_xyxy.tobytes()


def _entry(rows: Expressions, row: int, runs: Sequence[Judged]) -> dict[str, Any]:
    text, photo = rows.texts[row], int(runs[0].examples.photos[row])
    start, end = character_span(text, *rows.subject_spans[row])
    has_box = runs[0].verdicts[row] != UNSCORED
    return {
        "photo": photo,
        "text": [text[:start], text[start:end], text[end:]],
        "split": rows.splits[row],
        "dataset": rows.datasets[row],
        "truth": _pixels(rows.boxes_xyxy[row]) if has_box else None,
        "answers": [_answer(run, row) for run in runs],
    }


def _answer(run: Judged, row: int) -> dict[str, Any]:
    partner = run.predictions.partner(row)
    return {
        "box": _pixels(run.predictions.boxes_xyxy[row]),
        "related": None if partner is None else _pixels(run.predictions.candidates_xyxy[row, partner]),
        "score": round(float(run.predictions.probabilities[row, 0]), 2),
        "verdict": int(run.verdicts[row]),
    }


def _pixels(box_xyxy: np.ndarray) -> list[int]:
    return [round(corner) for corner in box_xyxy.tolist()]


def _require_replaceable(path: Path) -> None:
    if path.suffix.lower() not in ("", ".htm", ".html"):
        raise ArcaError(f"A report is a web page, so --out {path} should end in .html.")
    if path.is_file():
        with path.open("rb") as file:
            if not (start := file.read(500)) or MARK in start:
                return
    if path.exists():
        raise ArcaError(f"{path} exists, and is not an earlier report. Choose another --out.")
