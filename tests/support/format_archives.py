"""Writes an archive in tests/formats: tiny caches and runs of generated scenes, and what the runs predict."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import scenes
from arca.cache.manifest import Manifest
from arca.evaluate import label
from arca.train import fit
from arca.train.runs import RunRecord

FOLDER = Path(__file__).parents[1] / "formats"
STORES, RECIPES = ("hdf5", "zarr"), {"default": scenes.SMALL, "plaed": scenes.SMALL_PLAED}


def current():
    return FOLDER / f"cache-{Manifest.newest_version()}-run-{RunRecord.newest_version()}.zip"


if __name__ == "__main__":
    if current().exists():
        raise SystemExit(f"{current()} exists. A changed format needs a new format_version.")
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        for store in STORES:
            scenes.write_cache(root / store, scenes.generate(train=6, val=3), store, scenes.GRID_SETTINGS)
        for recipe, settings in RECIPES.items():
            narrow = settings | {"width": 8, "attention_heads": 2}
            run = fit(root / "hdf5", out=root / recipe, recipe=recipe, settings=narrow, epochs=5, device="cpu")
            label(run, out=root / f"{recipe}.jsonl")
            RunRecord.read(run).model_copy(update={"cache": "hdf5"}).write(run)
        shutil.make_archive(str(current().with_suffix("")), "zip", root)
