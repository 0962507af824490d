"""A cache of any size, made by repeating a real one's train photos under new ids, with phrases drawn at random."""

from dataclasses import replace

import numpy as np

from arca.cache import Cache
from arca.cache.settings import ANCHORS, STATES
from arca.cache.tables import strings
from arca.cache.writer import CacheWriter
from arca.extract.jobs.workers import SHARD_BYTES, SHARD_PHOTOS


def write_cache(template, out, photos, expressions, val_share=0.0, ids=None):
    real, random = Cache(template), np.random.default_rng(0)
    rows = real.select(["train"])
    originals = real.photos_of(rows)[0]
    tables = {ANCHORS: real.anchors(originals.ids)}
    tables |= {each.key: real.stored_expert(each, originals.ids).in_memory() for each in real.settings.experts}
    step = min(SHARD_PHOTOS, SHARD_BYTES * len(originals) // sum(table.nbytes for table in tables.values()))
    copied, ids = random.integers(len(originals), size=photos), strings(ids or map("{:032x}".format, range(photos)))
    with CacheWriter.open(out, real.settings) as writer:
        for start in range(0, photos, step):
            some, their_ids = copied[start : start + step], ids[start : start + step]
            writer.add({key: replace(table.take(some), photo_ids=their_ids) for key, table in tables.items()})
        if real.settings.text.states:
            writer.add({STATES: real.index(STATES).in_memory()})
        drawn = rows.take(random.integers(len(rows), size=expressions))
        drawn = replace(drawn, photos=np.arange(expressions, dtype=np.int32) % photos)
        drawn = replace(drawn, splits=strings(np.where(drawn.photos < val_share * photos, "val", "train").tolist()))
        writer.finish(drawn, replace(originals.take(copied), names=ids, ids=ids), real.words)
    return out
