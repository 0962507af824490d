import json

import h5py
import numpy as np
import pytest
import zarr

import scenes
from arca.cache import ArcaError, Cache
from arca.cache.shards import ShardFolder
from arca.cache.tables import AnchorFeatures, strings

TABLE = AnchorFeatures(strings(["a", "", "größe 猫 🐈"]), np.arange(24, dtype=np.float16).reshape(3, 2, 4))
both_stores = pytest.mark.parametrize("store", ["hdf5", "zarr"])


def file_with_features(path):
    return path if path.is_file() else path / "features/c/0/0/0"


@both_stores
def test_a_table_comes_back_as_it_was(tmp_path, store):
    folder = ShardFolder(tmp_path, store)
    shard = folder.write("test", TABLE)
    np.testing.assert_equal(vars(back := folder.read(shard, AnchorFeatures)), vars(TABLE))
    assert (back.features.dtype, back.photo_ids.dtype) == (TABLE.features.dtype, TABLE.photo_ids.dtype)
    assert folder.write("test", TABLE) == shard


def test_shards_open_in_plain_h5py_and_zarr(tmp_path):
    with h5py.File(tmp_path / "shards" / ShardFolder(tmp_path, "hdf5").write("test", TABLE).name) as file:
        assert np.array_equal(file["features"][:], TABLE.features)
        assert file["photo_ids"].asstr()[2] == TABLE.photo_ids[2]
    group = zarr.open_group(tmp_path / "shards" / ShardFolder(tmp_path, "zarr").write("test", TABLE).name, mode="r")
    assert np.array_equal(group["features"][:], TABLE.features)


@both_stores
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_is_never_read(tmp_path, store, damage):
    folder = ShardFolder(tmp_path, store)
    shard = folder.write("test", TABLE)
    file = file_with_features(tmp_path / shard.path)
    content = file.read_bytes()
    file.unlink()
    if damage != "delete":
        file.write_bytes(content[:-1] + (bytes([content[-1] ^ 1]) if damage == "flip" else b""))
    with pytest.raises(ArcaError, match=f"{shard.name} is missing or damaged"):
        folder.read(shard, AnchorFeatures)
    assert folder.is_intact(folder.write("test", TABLE))


def test_a_file_managers_droppings_are_no_damage(tmp_path):
    folder = ShardFolder(tmp_path, "zarr")
    shard = folder.write("test", TABLE)
    (tmp_path / shard.path / ".DS_Store").write_text("?")
    assert folder.is_intact(shard)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: json.dumps(json.loads(text) | {"format_version": 99}), "format_version 99.*Upgrade arca"),
        (lambda text: text[:100], "manifest.json is damaged"),
        (lambda text: text.replace('"name": "words-', '"name": "../words-'), "contents.words.name"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, edit, message):
    manifest = scenes.write_cache(tmp_path, scenes.generate(train=2, val=0)) / "manifest.json"
    manifest.write_text(edit(manifest.read_text()))
    with pytest.raises(ArcaError, match=message):
        Cache(tmp_path)


def test_a_cache_with_a_relative_path_outlasts_a_change_of_directory(scene_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(scene_cache.parent)
    cache = Cache(scene_cache.name)
    monkeypatch.chdir(tmp_path)
    assert cache.anchors(cache.photos.ids).features.shape == (72, 4, 8)
