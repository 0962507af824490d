"""Checks over all the frozen models of a cache or a run, whatever their roles."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from arca.cache.settings import (
    DetectorSettings,
    ExampleDetectorSettings,
    ExpertSettings,
    FeatureSettings,
    ModelSettings,
    SegmenterSettings,
    TextSettings,
)
from arca.extract import detectors, experts, segmenter
from arca.extract.sources import MissingModelError, find_all
from arca.extract.text import vectors

REGISTRIES = {
    DetectorSettings: detectors.REGISTRY,
    ExampleDetectorSettings: experts.REGISTRY,
    ExpertSettings: experts.REGISTRY,
    SegmenterSettings: segmenter.REGISTRY,
    TextSettings: vectors.REGISTRY,
}


@contextmanager
def naming_all_missing(features: FeatureSettings) -> Iterator[None]:
    """Within this context, the error for one missing model also names any others that are missing.

    Models are looked for only when they are needed, so the user would otherwise learn of them one at a time.
    """
    try:
        yield
    except MissingModelError:
        find_all(partial(_files_of, model) for model in features.models())
        raise


def verify_models(features: FeatureSettings) -> None:
    """Check the models' files against their digests. A user's own model is checked only if it is registered."""
    for model in features.models():
        registry = REGISTRIES[type(model)]
        if model.family in registry.families:
            registry.verified_path(model, afresh=True)


def _files_of(model: ModelSettings) -> list[Path]:
    registry = REGISTRIES[type(model)]
    registry.family_of(model)
    return registry.files_of(model.source, model.family)
