"""Writes that fail in the kernel, as on a disk that has filled up since the space was estimated."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from arca.cache import ArcaError, Cache
from arca.evaluate import inspect, score_splits, sweep
from arca.evaluate.sweeps.space import Range
from arca.train import fit
from project import snapshot
from scenes import SMALL


@contextmanager
def files_of_at_most(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_a_shard_that_does_not_fit_leaves_the_cache_as_it_was(project, store):
    project.extract(store=store)
    for photo in range(6, 60):
        project.add_photo(photo)
    project.options()
    with pytest.raises(ArcaError, match="no room to write"), files_of_at_most(15_000):
        project.extract()
    assert inspect(project.cache, verify=True)["splits"]["train"]["photos"] == 4
    assert not list(project.cache.rglob("*.partial"))
    assert len(Cache(project.extract()).photos) == 60


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_a_full_disk_spoils_no_manifest(project, monkeypatch):
    before = snapshot(project.extract())
    open_file = Path.open
    with monkeypatch.context() as patch:
        patch.setattr(
            Path,
            "open",
            lambda path, *a, **k: open_file(Path("/dev/full") if path.suffix == ".partial" else path, *a, **k),
        )
        with pytest.raises(ArcaError, match="No space left on device"):
            project.extract()
    assert snapshot(project.cache) == before


def test_weights_that_do_not_fit_are_not_taken_for_a_finished_run(scene_cache, tmp_path):
    with pytest.raises(ArcaError, match="no room to write"), files_of_at_most(20_000):
        fit(scene_cache, out=tmp_path, settings=SMALL, epochs=2)
    assert not inspect(tmp_path)["finished"]
    assert score_splits(fit(scene_cache, out=tmp_path, settings=SMALL, epochs=2))["splits"]["val"]["expressions"] == 24


@pytest.mark.parametrize("room", [20, 20_000])  # for part of the search's journal, and for all but the weights
def test_a_search_goes_on_once_there_is_room(scene_cache, tmp_path, room):
    options = {"vary": {"learning_rate": Range(1e-4, 1e-2)}, "trials": 3, "settings": SMALL, "epochs": 1, "workers": 1}
    sweep(scene_cache, out=tmp_path, **options | {"trials": 1})
    with pytest.raises((ArcaError, OSError), match="too large"), files_of_at_most(room + _journal_bytes(tmp_path)):
        sweep(scene_cache, out=tmp_path, **options)
    assert [row["note"] for row in sweep(scene_cache, out=tmp_path, **options)["settings"]] == [""] * 3


def _journal_bytes(folder):
    return next(folder.glob("trials/search-*.log")).stat().st_size
