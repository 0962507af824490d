"""The settings of a cache whose detector is learned from examples."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from arca.cache.errors import listing
from arca.cache.manifest import Manifest
from arca.cache.settings import ExampleDetectorSettings, FeatureSettings
from arca.extract.examples.backbone import PATCH, Backbone
from arca.extract.examples.choosing import ExampleSet, open_examples
from arca.extract.examples.learning import learn
from arca.extract.presets import Preset
from arca.extract.runtime.machine import Cores, count_cores, device_name
from arca.extract.segmenter import load_segmenter

logger = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2-small"
SMALL, PATCHES_ACROSS = 0.1, 3  # This quantile of the examples should be so many patches across,
GRID_SIDES = (32, 46)  # within these bounds on the patches along a photo, as time grows with their square and more.
TOO_SMALL = 1.2  # patches across


def settings_from_examples(
    path: Path, images: Path, preset: Preset, flags: Mapping[str, Any], cache: Manifest | None, device: str | None
) -> FeatureSettings:
    """Resolve a preset, with a detector that is learned from these examples in place of its own.

    Nothing is learned for a cache that has features. It keeps its detector, and will refuse other examples.
    """
    with open_examples(path, images) as examples:
        is_bound = bool(cache and cache.features)
        suited: dict[str, Any] = {"detector": DEFAULT_BACKBONE, "size": _suited_size(examples), "area_weight": 0}
        if cache and is_bound:
            suited["top_k"] = cache.settings.detector.top_k
        defaults = {} if preset.examples else {key: value for key, value in suited.items() if key not in flags}
        settings = preset.changed(**defaults, examples=examples.record()).settings(cache)
        if is_bound:
            return settings
        assert isinstance(settings.detector, ExampleDetectorSettings)
        detector = _learned(settings.detector, examples, flags.get("top_k"), device_name(device))
    return settings.model_copy(update={"detector": detector})


def _suited_size(examples: ExampleSet) -> int:
    return PATCH * int(np.clip(round(PATCHES_ACROSS / np.quantile(examples.extents(), SMALL)), *GRID_SIDES))


def _learned(
    detector: ExampleDetectorSettings, examples: ExampleSet, top_k: int | None, device: str
) -> ExampleDetectorSettings:
    _warn_if_too_small(examples, detector.size)
    backbone, sam = Backbone(detector, device, Cores(1, count_cores())), load_segmenter(detector.segmenter, device)
    started = time.perf_counter()
    learned = learn(examples, backbone, sam, detector.size)
    top_k = top_k or learned.top_k
    logger.info(
        f"Learned {len(examples.names):,} classes from {len(examples.classes):,} example boxes in "
        f"{time.perf_counter() - started:.0f} s. Photos are read at {detector.size} pixels, and get {top_k} anchors."
    )
    return detector.model_copy(
        update={"heads": learned.heads.to_text(), "crop_size": learned.crop_size, "top_k": top_k}
    )


def _warn_if_too_small(examples: ExampleSet, size: int) -> None:
    extents = examples.extents()
    usual = {name: np.median(extents[examples.classes == number]) for number, name in enumerate(examples.names)}
    if small := [
        f"'{name}': {each * size:.0f} pixels" for name, each in usual.items() if each * size < TOO_SMALL * PATCH
    ]:
        logger.warning(
            f"At --size {size}, these classes are too small to be found well. Cut the photos into tiles, or give a "
            f"--size at which they are over {2 * PATCH} pixels across, which is slower.{listing(small)}"
        )
