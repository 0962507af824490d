"""Features that are read batch by batch train the very weights that features in memory do."""

import tracemalloc

import numpy as np
import pytest

import scenes
from arca.cache import Cache
from arca.cache.tables import AnchorFeatures
from arca.cache.writer import CacheWriter
from arca.train import fit


@pytest.mark.parametrize(
    ("store", "recipe", "settings"), [("hdf5", "default", scenes.SMALL), ("zarr", "plaed", scenes.SMALL_PLAED)]
)
def test_the_weights_are_the_same(arca, tmp_path, monkeypatch, store, recipe, settings):
    cache = scenes.write_cache(tmp_path / "cache", scenes.generate(train=70, val=5), store, scenes.GRID_SETTINGS)
    command = [
        "fit",
        cache,
        "--recipe",
        recipe,
        "--epochs=2",
        *(f"--set={key}={each}" for key, each in settings.items()),
    ]
    assert "streaming" not in arca(*command, "--out", tmp_path / "held").stderr
    monkeypatch.setenv("ARCA_FEATURES_MB", "0")
    assert "streaming" in arca(*command, "--out", tmp_path / "streamed").stderr
    held, streamed = ((tmp_path / name / "weights.safetensors").read_bytes() for name in ("held", "streamed"))
    assert held == streamed


def test_memory_stays_far_below_the_features_size(tmp_path, monkeypatch):
    path = scenes.write_cache(tmp_path / "cache", scenes.generate(train=1000, val=0))
    cache, wide = Cache(path), scenes.SETTINGS.experts[0].model_copy(update={"name": "wide", "weights_sha256": "wide"})
    with CacheWriter.open(path, scenes.SETTINGS.with_experts([wide])) as writer:
        for ids in np.split(cache.photos.ids, 100):
            writer.add({wide.key: AnchorFeatures(ids, np.ones((len(ids), scenes.COUNT, 12_500), np.float16))})
        writer.finish(cache.expressions, cache.photos, cache.words)
    fit(path, out=tmp_path / "warm", settings=scenes.SMALL | {"train_share": 0.01}, epochs=1)  # imports count too
    monkeypatch.setenv("ARCA_FEATURES_MB", "50")
    tracemalloc.start()
    try:
        fit(path, out=tmp_path / "run", settings=scenes.SMALL | {"made_phrases": 0, "batch_size": 32}, epochs=1)
        assert tracemalloc.get_traced_memory()[1] < 30e6  # of 100 MB
    finally:
        tracemalloc.stop()
