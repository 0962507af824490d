"""A user's folder: a few photos and an annotation file, to be extracted with the tiny models."""

import json
import os
from unittest.mock import patch

import numpy as np
from PIL import Image

from arca.cache import Cache
from arca.extract import extract_features

TINY_TUNING = {
    "width": 32,
    "hidden_width": 32,
    "self_layers": 1,
    "cross_layers": 1,
    "cells": 2,
    "photo_size": 64,
    "epochs": 3,
}


def noise_photo(seed, size=(96, 64)):
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def features_of(cache_path):
    """Every array that the cache has for its photos, in the order of their names."""
    cache = Cache(cache_path)
    ids = cache.photos.ids[np.argsort(cache.photos.names.tolist())]
    return vars(cache.anchors(ids)) | {each.name: cache.expert_features(each, ids) for each in cache.settings.experts}


class Project:
    def __init__(self, root, models):
        self.root, self.models = root, models
        self.photos, self.annotations, self.cache = root / "photos", root / "rows.jsonl", root / "cache"
        self.photos.mkdir()
        self.rows = []
        for number in range(6):
            self.add_photo(number, "train" if number < 4 else "val")

    def add_photo(self, number, split="train"):
        noise_photo(number, (96, 64) if number % 2 else (70, 90)).save(self.photos / f"{number}.png")
        for text in ("left dog", f"The CUP by {'abcdefghijklmnopqrstuvwxyz'[number % 26]}!"):
            self.rows.append({"image": f"{number}.png", "text": text, "bbox": [5, 6, 40, 30], "split": split})

    def options(self):
        self.annotations.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
        models = {"detector": str(self.models["detr"]), "words": str(self.models["bert"])}
        return {"images": self.photos, "out": self.cache, "top_k": 5, "size": 96, "device": "cpu", **models}

    def extract(self, **changes):
        options = {"annotations": self.annotations, "experts": [str(self.models["dinov2"])], **self.options()}
        return extract_features(**options | changes)

    def extract_multilingual(self, **changes):
        return self.extract(**{"preset": "multilingual", "words": str(self.models["encoder"])} | changes)

    def extract_grids(self, **changes):
        experts = [str(self.models[name]) for name in ("detr", "dinov2")]
        with patch.dict(os.environ, ARCA_CPU_RUNTIME="pytorch"):  # each of these models would take seconds to convert
            return self.extract(**{"preset": "plaed", "experts": experts} | changes)

    def command_line(self):
        flags = [part for key, value in self.options().items() for part in (f"--{key.replace('_', '-')}", str(value))]
        return ["extract-features", str(self.annotations), "--expert", str(self.models["dinov2"]), *flags]
