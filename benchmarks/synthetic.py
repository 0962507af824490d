"""A cache of any size, made by repeating a real one's train photos under new ids, with phrases drawn at random."""

from dataclasses import replace

import numpy as np

from arca.cache import Cache
from arca.cache.settings import ANCHORS
from arca.cache.tables import AnchorFeatures, strings
from arca.cache.writer import CacheWriter
from arca.extract.workers import SHARD_PHOTOS


def write_cache(template, out, photos, expressions, val_share=0.0, ids=None):
    real, random = Cache(template), np.random.default_rng(0)
    rows = real.select(["train"])
    originals = real.photos_of(rows)[0]
    anchors = real.anchors(originals.ids)
    experts = {expert.key: real.expert_features(expert, originals.ids) for expert in real.settings.experts}
    copied, ids = random.integers(len(originals), size=photos), strings(ids or map("{:032x}".format, range(photos)))
    with CacheWriter.open(out, real.settings) as writer:
        for start in range(0, photos, SHARD_PHOTOS):
            some, their_ids = copied[start : start + SHARD_PHOTOS], ids[start : start + SHARD_PHOTOS]
            pooled = {key: AnchorFeatures(their_ids, features[some]) for key, features in experts.items()}
            writer.add({ANCHORS: replace(anchors.take(some), photo_ids=their_ids), **pooled})
        drawn = rows.take(random.integers(len(rows), size=expressions))
        drawn = replace(drawn, photos=np.arange(expressions, dtype=np.int32) % photos)
        drawn = replace(drawn, splits=strings(np.where(drawn.photos < val_share * photos, "val", "train").tolist()))
        writer.finish(drawn, replace(originals.take(copied), names=ids, ids=ids), real.words)
    return out
