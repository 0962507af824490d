"""Caches and runs of every format version go on opening, and those of a later one are refused."""

import json
import shutil

import pytest

from arca.cache import ArcaError
from arca.evaluate import inspect, label
from arca.extract.annotations import read_annotations
from arca.train import fit
from format_archives import FOLDER, RECIPES, STORES, current


@pytest.mark.parametrize("archive", sorted({*FOLDER.glob("*.zip"), current()}), ids=lambda path: path.stem)
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_it_opens_predicts_as_it_did_and_can_be_trained_on(tmp_path, archive, store, recipe):
    shutil.unpack_archive(archive, tmp_path)
    cache, run = tmp_path / store, tmp_path / recipe
    assert inspect(cache, verify=True)["splits"]["val"]["expressions"] == 6
    assert len(inspect(run, verify=True)["metrics"]) == 5
    then, now = (read_annotations([file]) for file in (f"{run}.jsonl", label(run, cache, out=tmp_path / "now.jsonl")))
    for before, after in zip(then, now, strict=True):
        assert (after.image, after.text) == (before.image, before.text)
        assert after.bbox == pytest.approx(before.bbox, abs=0.3)
        assert after.score == pytest.approx(before.score, abs=1e-3)
    assert inspect(fit(cache, out=tmp_path / "new", recipe=recipe, settings=RECIPES[recipe], epochs=1))["finished"]


@pytest.mark.parametrize("file", ["hdf5/manifest.json", "default/run.json"])
def test_a_later_version_is_refused_by_name(tmp_path, file):
    shutil.unpack_archive(current(), tmp_path)
    path = tmp_path / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99, "new_field": 1}))
    with pytest.raises(ArcaError, match=rf"{file} has format_version 99.*Upgrade arca"):
        label(tmp_path / "default", tmp_path / "hdf5", out=tmp_path / "labels.jsonl")
