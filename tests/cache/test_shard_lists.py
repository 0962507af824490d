"""Shards that other ranks have stored."""

from dataclasses import replace

import numpy as np

import scenes
from arca.cache import Cache
from arca.cache.settings import ANCHORS
from arca.cache.writer import CacheWriter, ShardLists


def test_a_rank_that_outlives_its_leader_adds_nothing_to_the_next_ones_job(scene_cache, tmp_path):
    source = Cache(scene_cache)
    first, second, third = (source.anchors(ids) for ids in np.split(source.photos.ids, 3))
    other_size = scenes.SETTINGS.model_copy(
        update={"detector": scenes.SETTINGS.detector.model_copy(update={"size": 9})}
    )
    with CacheWriter.open(tmp_path, scenes.SETTINGS) as dead:
        dead.shard_lists.add({ANCHORS: first})
        ShardLists.of_new_job(dead.shards, other_size).add({ANCHORS: second})

    with CacheWriter.open(tmp_path, scenes.SETTINGS) as writer:
        assert writer.stored_ids[ANCHORS] == set(first.photo_ids)
        dead.shard_lists.add({ANCHORS: replace(third, objectness=third.objectness / 2)})
        writer.add({ANCHORS: second})
        writer.shard_lists.add({ANCHORS: third})
        writer.add({})
    with CacheWriter.open(tmp_path, scenes.SETTINGS) as writer:
        writer.finish(source.expressions, source.photos, source.words)

    np.testing.assert_equal(vars(Cache(tmp_path).anchors(source.photos.ids)), vars(source.anchors(source.photos.ids)))
    assert (len(list(tmp_path.glob("shards/anchors-*"))), writer.shard_lists.names()) == (3, [])
