"""Damaged features are never trained on or scored, whenever the damage comes."""

import numpy as np
import pytest

from arca.cache import ArcaError, Cache
from arca.extract.jobs import workers
from arca.train import fit
from project import features_of, snapshot


def damage(shard, how):
    file = shard if shard.is_file() else shard / "features/c/0/0/0"
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.unlink()
    if how != "delete":
        file.write_bytes(content if how == "flip" else content[: len(content) // 2])


@pytest.mark.parametrize(("store", "how"), [("hdf5", "flip"), ("hdf5", "cut"), ("zarr", "flip"), ("zarr", "delete")])
def test_it_is_refused_named_and_alone_recomputed(arca, project, monkeypatch, store, how):
    monkeypatch.setattr(workers, "SHARD_PHOTOS", 2)
    features, run = features_of(project.extract(store=store)), fit(project.cache, out=project.root / "run", epochs=1)
    shards, shard = snapshot(project.cache / "shards"), min(project.cache.glob("shards/expert-*"))
    damage(shard, how)
    for command in [
        ("fit", project.cache, "--out", project.root / "other"),
        ("score-splits", run),
        ("label", run, "--out", project.root / "labels.jsonl"),
        ("inspect", project.cache, "--verify"),
    ]:
        result = arca(*command)
        assert result.exit_code == 1
        assert shard.name in result.stderr
    assert "4 cached, 2 to compute" in arca(*project.command_line()).stderr
    assert snapshot(project.cache / "shards") == shards
    np.testing.assert_equal(features_of(project.cache), features)


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_damage_in_the_middle_of_a_streaming_fit_stops_it(project, monkeypatch, store):
    def spoil(run, model, epoch):
        stored = cache.stored_expert(cache.settings.experts[0], cache.photos.ids[:1]).features
        with (project.cache / stored.files[0]).open("r+b") as file:
            file.seek(stored.locations[0, 1])
            file.write(b"\x01\x02")

    monkeypatch.setenv("ARCA_FEATURES_MB", "0")
    cache = Cache(project.extract(store=store))
    with pytest.raises(ArcaError, match=r"expert-.* is missing or damaged"):
        fit(project.cache, out=project.root / "run", epochs=2, on_epoch=spoil)
    project.extract()
    resumed, unbroken = (fit(project.cache, out=project.root / name, epochs=2) for name in ("run", "unbroken"))
    assert (resumed / "weights.safetensors").read_bytes() == (unbroken / "weights.safetensors").read_bytes()


def test_a_checkpoint_with_a_flipped_byte_in_its_notes_is_not_resumed(scene_cache, tmp_path):
    def interrupt(run, model, epoch):
        if epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(scene_cache, out=tmp_path, epochs=2, on_epoch=interrupt)
    checkpoint = tmp_path / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"[{", b"[z", 1))
    with pytest.raises(ArcaError, match=r"checkpoint\.safetensors is damaged"):
        fit(scene_cache, out=tmp_path, epochs=2)
