"""Generated scenes, written as a cache. An anchor's features tell its kind and colour, and never its place."""

import zlib
from typing import NamedTuple

import numpy as np

from arca.cache import tables as schema
from arca.cache.boxes import xyxy_to_xywh
from arca.cache.settings import ANCHORS, STATES, DetectorSettings, ExpertSettings, FeatureSettings, TextSettings
from arca.cache.tables import AnchorFeatures, Anchors, Grids, Photos, TokenStates, Words, phrase_id, strings
from arca.cache.writer import CacheWriter
from arca.extract.annotations import Row
from arca.extract.text.expressions import tabulate
from arca.extract.text.tokens import tokenize
from arca.extract.text.vocabulary import all_words

KINDS = ["cup", "cat", "dog", "vase", "book", "lamp"]
COLOURS = ["red", "green", "blue", "yellow", "black", "white", "pink", "brown"]
COUNT, SIZE = 4, (400, 200)
SMALL = {
    "width": 32,
    "relation_width": 32,
    "prototypes": 8,
    "geometry_width": 16,
    "attention_layers": 1,
    "attention_heads": 2,
    "made_phrases": 4,
    "batch_size": 64,
}

MADE_UP = {"source": "generated", "family": "generated"}
SETTINGS = FeatureSettings(
    detector=DetectorSettings(
        name="kinds", weights_sha256="0", size=400, top_k=COUNT, nms_iou=0.6, area_weight=0, classes=KINDS, **MADE_UP
    ),
    experts=[ExpertSettings(name=name, weights_sha256=name, size=400, **MADE_UP) for name in ("colours", "noise")],
    text=TextSettings(name="words", weights_sha256="0", max_tokens=15, spans="rules", **MADE_UP),
)
CELLS = 8
GRID_SETTINGS = FeatureSettings(
    detector=SETTINGS.detector,
    experts=[SETTINGS.experts[0].model_copy(update={"cells": CELLS})],
    text=SETTINGS.text.model_copy(update={"states": True}),
)
SMALL_PLAED = {"width": 32, "hidden_width": 32, "self_layers": 1, "cross_layers": 1, "cells": CELLS}


class Scene(NamedTuple):
    name: str
    kinds: np.ndarray
    colours: np.ndarray
    boxes_xyxy: np.ndarray
    rows: list[Row]


def generate(train, val):
    return [_scene(split, number) for split, count in (("val", val), ("train", train)) for number in range(count)]


def _scene(split, number):
    """Four things of different colours in a row. In val, two of a kind stand on either side of the landmark."""
    name = f"{split}-{number}"
    random = _random(name)
    kinds, colours = random.permutation(len(KINDS))[:COUNT], random.permutation(len(COLOURS))[:COUNT]
    if split == "val":
        kinds[2] = kinds[0]
        target, landmark = random.choice([0, 2]), 1
    else:
        target, landmark, twin, other = random.permutation(COUNT)
        kinds[twin] = kinds[random.choice([target, other, twin])]  # often, two of a kind
    corners = np.stack([100 * np.arange(COUNT) + random.integers(0, 30, COUNT), random.integers(0, 120, COUNT)], 1)
    boxes_xyxy = np.concatenate([corners, corners + random.integers(40, 70, (COUNT, 2))], 1).astype(np.float32)
    kind, side = KINDS[kinds[target]], "left" if target < landmark else "right"
    texts = {
        "attribute": f"the {COLOURS[colours[target]]} {kind}",
        "relation": f"the {kind} {side} of the {KINDS[kinds[landmark]]}",
    }
    bbox = xyxy_to_xywh(boxes_xyxy[target]).tolist()
    rows = [Row("", name, text, bbox, split, dataset) for dataset, text in texts.items()]
    order = random.permutation(COUNT)
    return Scene(name, kinds[order], colours[order], boxes_xyxy[order], rows)


def write_cache(path, scenes, store="hdf5", settings=SETTINGS):
    names, rows = strings(scene.name for scene in scenes), [row for scene in scenes for row in scene.rows]
    photos = Photos(
        names,
        names,
        np.tile(SIZE, (len(names), 1)),
        np.zeros((len(names), 4), np.int64),
        schema.unknown_fingerprints(len(names)),
    )
    vocabulary = tokenize([row.text or "" for row in rows], 15, all_words(settings.detector.classes)).vocabulary
    words = Words(strings(vocabulary), np.stack([_random(word).normal(size=16) for word in vocabulary], dtype="f4"))
    kinds, colours = np.stack([scene.kinds for scene in scenes]), np.stack([scene.colours for scene in scenes])
    noise = np.stack([_random(scene.name).normal(0, 0.05, (COUNT, 8)) for scene in scenes])
    boxes_xyxy = np.stack([scene.boxes_xyxy for scene in scenes])
    named = np.eye(len(schema.COLOURS), dtype="f2")[[schema.COLOURS.index(name) for name in COLOURS]][colours]
    shares = named[:, :, None].repeat(len(schema.REGIONS), 2)
    features = (np.eye(8)[kinds] + noise).astype("f2")
    tables = {ANCHORS: Anchors(names, features, boxes_xyxy, np.ones(kinds.shape), kinds, shares)}
    for expert, features in zip(settings.experts, (np.eye(8)[colours] + noise, noise[..., :6]), strict=False):
        pooled = names, features.astype("f2")
        tables[expert.key] = (
            Grids(*pooled, np.stack(list(map(_grid, scenes)))) if expert.cells else AnchorFeatures(*pooled)
        )
    with CacheWriter.open(path, settings, store) as writer:
        writer.add(tables)
        expressions, words = tabulate(rows, names.tolist(), settings, words)
        if settings.text.states:
            writer.add({STATES: _states(expressions, words)})
        writer.finish(expressions, photos, words)
    return path


def _grid(scene):
    """Each cell has the kind and the colour of what covers it, in proportion."""
    edges = [np.linspace(0, side, CELLS + 1) for side in SIZE]
    x, y = (
        (
            np.minimum(each[1:], scene.boxes_xyxy[:, axis + 2, None])
            - np.maximum(each[:-1], scene.boxes_xyxy[:, axis, None])
        ).clip(0)
        / each[1]
        for axis, each in enumerate(edges)
    )
    things = np.concatenate([np.eye(len(KINDS))[scene.kinds], np.eye(len(COLOURS))[scene.colours]], 1)
    cells = np.einsum("ky,kx,kc->yxc", y, x, things)
    return np.concatenate([cells, np.ones((CELLS, CELLS, 1))], 2).astype("f2")


def _states(rows, words):
    phrases = {phrase_id(words.words[tokens]): tokens[tokens > 0] for tokens in rows.tokens[rows.has_phrase]}
    ids = strings(each for phrase, tokens in phrases.items() for each in [phrase] + [""] * len(tokens))
    vectors = (words.vectors[tokens] for tokens in phrases.values())
    return TokenStates(ids, np.concatenate([[each.mean(0), *each] for each in vectors]).astype("f2"))


def _random(text):
    return np.random.default_rng(zlib.crc32(text.encode()))
