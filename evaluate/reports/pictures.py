"""The report's pictures: thumbnails, plots, and crops that show what each prototype stands for."""

import base64
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image, ImageOps
from tqdm import tqdm

from arca.cache.tables import Photos
from arca.evaluate.reports.calibration import BINS, Calibration
from arca.evaluate.reports.verdicts import EvaluatedRun
from arca.extract.photos.decoding import load_unchanged, require_present
from arca.train.runs import Metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LARGEST, SMALLEST, AREA_BUDGET = 480, 256, 10**8  # thumbnails shrink as they grow many, so that the page stays light
CROPS, CROP_SIDE, MOST_PROTOTYPES = 6, 72, 100


def thumbnails(photos: Photos, folder: Path) -> list[bytes]:
    """Make a small JPEG of each photo."""
    require_present(photos, folder)
    side = int(np.clip((AREA_BUDGET / len(photos)) ** 0.5, SMALLEST, LARGEST))

    def thumbnail(row: int) -> bytes:
        image = load_unchanged(photos, row, folder)
        image.thumbnail((side, side))
        return _jpeg(image)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(tqdm(pool.map(thumbnail, range(len(photos))), "thumbnails", len(photos), unit="photo", leave=False))


def data_uri(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def training_curves(histories: Mapping[str, Sequence[Metrics]]) -> str | None:
    """Plot each named run's loss and val accuracy by epoch, as a data URI. It is None without metrics."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    titles = {"loss": "Loss", "val_accuracy": "Val accuracy (%)"}
    shown = [key for key in titles if any(key in epoch for history in histories.values() for epoch in history)]
    if not shown:
        return None
    figure = Figure(figsize=(5 * len(shown), 3), layout="constrained")
    for key, axes in zip(shown, figure.subplots(1, len(shown), squeeze=False)[0], strict=True):
        axes.set(title=titles[key], xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        for history in histories.values():
            axes.plot([epoch["epoch"] for epoch in history], [epoch.get(key) for epoch in history], marker=".")
        low, high = axes.dataLim.intervaly
        if key == "loss" and 0 < 10 * low < high:
            axes.set_yscale("log", subs=[2, 5])
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("{x:g}")
    return _finished(figure, axes.lines, list(histories))


def reliability_diagram(calibrations: Mapping[str, Calibration]) -> str:
    """Plot each named run's accuracy against its score, beside how many boxes have each score, as a data URI."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    reliability, histogram = figure.subplots(1, 2)
    reliability.set(title="Accuracy (%)", ylim=(-2, 102))
    reliability.axline((0, 0), (1, 100), color="#c5cad3", linestyle="--", linewidth=1)
    histogram.set(title="Phrases (%)")
    width = 0.9 / BINS / len(calibrations)
    for number, each in enumerate(calibrations.values()):
        reliability.plot(each.scores / 100, each.accuracies, marker="o", markersize=4)
        offset = width * (number - (len(calibrations) - 1) / 2)
        histogram.bar(each.centres / 100 + offset, 100 * each.counts / each.counts.sum(), width)
    for axes in (reliability, histogram):
        axes.set(xlabel="Score", xlim=(0, 1.01))
        axes.spines[["top", "right"]].set_visible(False)
    return _finished(figure, histogram.containers, list(calibrations))


def prototype_strips(run: EvaluatedRun, sizes: np.ndarray, jpegs: Mapping[int, bytes]) -> list[dict[str, Any]]:
    """Make a strip of crops for each of the most used attribute prototypes.

    The crops show the confident anchors that give the prototype most weight, each from another photo of `jpegs`.
    """
    photos = np.array(list(jpegs))
    weights = run.model.prototype_weights(run.examples, photos)
    if weights is None or not run.anchors:
        return []
    fractions = run.anchors.boxes_xyxy[photos] / np.tile(sizes[photos], 2)[:, None]
    objectness = run.anchors.objectness[photos]
    areas = (fractions[..., 2:] - fractions[..., :2]).prod(2)
    confident = objectness >= 0.7 * objectness.max(1, keepdims=True)
    eligible = confident & (areas >= min(0.02, np.median(areas[confident])))
    weights = weights * eligible[..., None]
    best, anchors = weights.max(1), weights.argmax(1)  # [P, N]
    use = weights.sum((0, 1)) / max(1, eligible.sum())
    strips = []
    for prototype in np.argsort(-use)[:MOST_PROTOTYPES].tolist():
        strip = Image.new("RGB", (CROPS * CROP_SIDE, CROP_SIDE), "white")
        for place, photo in enumerate(np.argsort(-best[:, prototype])[: min(CROPS, eligible.any(1).sum())]):
            image = Image.open(BytesIO(jpegs[photos[photo]]))
            box = fractions[photo, anchors[photo, prototype]] * np.tile(image.size, 2)
            crop = image.crop((*np.floor(box[:2]), *np.ceil(box[2:])))
            strip.paste(ImageOps.pad(crop, (CROP_SIDE - 2, CROP_SIDE), color="#f2f4f7"), (place * CROP_SIDE, 0))
        strips.append({"number": prototype, "use": 100 * use[prototype], "picture": data_uri(_jpeg(strip))})
    return strips


def _finished(figure: Figure, plotted: Sequence[Any], names: Sequence[str]) -> str:
    """Name the runs in the last plot if there are several, and return the figure as a data URI."""
    if len(names) > 1:
        figure.axes[-1].legend(plotted, [name.replace("$", r"\$") for name in names], frameon=False)
    figure.savefig(content := BytesIO(), format="svg")
    return data_uri(content.getvalue(), "svg+xml")


def _jpeg(image: Image.Image) -> bytes:
    image.save(content := BytesIO(), "JPEG", quality=70)
    return content.getvalue()
