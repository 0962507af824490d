"""A change of a cache's words computes no photo, and leaves its earlier runs working."""

import shutil
from dataclasses import asdict

import numpy as np
import pytest

from arca.cache import ArcaError, Cache
from arca.cache.manifest import Manifest
from arca.cache.shards import ShardFolder
from arca.evaluate import inspect, label, report, score_splits
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.text import vectors
from arca.train import fit
from arca.train.runs import Run
from project import snapshot


def labels(run, name="labels.jsonl"):
    return label(run, out=run.parent / name).read_text()


def earlier_words(cache):
    return [(each["name"], each["spans"]) for each in inspect(cache, verify=True)["earlier_words"]]


@pytest.mark.parametrize("change", ["words", "spans", "preset"])
def test_no_photo_is_computed_and_each_run_reads_its_own_words(project, monkeypatch, change):
    project.rows[-1]["text"] = "dog 左边的长颈鹿"
    old = fit(project.extract(), out=project.root / "old", epochs=1)
    before, features = (labels(old), score_splits(old)), Manifest.read(project.cache).features
    monkeypatch.setattr(PhotoEncoder, "__init__", None)
    changes = {
        "words": {"words": str(project.models["other-bert"])},
        "spans": {"spans": "whole"},
        "preset": {"preset": "multilingual", "words": str(project.models["encoder"])},
    }
    new = fit(project.extract(**changes[change]), out=project.root / "new", epochs=1)
    assert Manifest.read(project.cache).features == features
    assert Run(new).record.features.text == Cache(project.cache).settings.text != Run(old).record.features.text
    assert earlier_words(project.cache) == [("tiny-bert", "rules")]
    assert (labels(old), score_splits(old)) == before
    assert report([old, new], images=project.photos, out=project.root / "report.html").is_file()

    of_new = labels(new)
    project.extract(**{"spans": "rules"} if change == "spans" else {})  # and back
    assert Cache(project.cache).settings.text == Run(old).record.features.text
    assert len(earlier_words(project.cache)) == 1
    assert (labels(old), labels(new)) == (before[0], of_new)


def test_earlier_words_follow_the_rows_as_a_cache_of_their_own_would(project):
    text = Cache(project.extract()).settings.text
    project.extract_multilingual()
    project.add_photo(6)
    project.rows[0]["text"] = "an aardvark by the 长颈鹿"
    (project.photos / "1.png").write_bytes(b"no photo")
    for extract, out in [(project.extract_multilingual, project.cache), (project.extract, project.root / "alone")]:
        with pytest.raises(ArcaError, match="could not be decoded"):
            extract(out=out)
    earlier, alone = Cache(project.cache, text), Cache(project.root / "alone")
    np.testing.assert_equal(asdict(earlier.all_expressions), asdict(alone.all_expressions))
    np.testing.assert_equal(vars(earlier.words), vars(alone.words))


def test_a_rerun_with_the_same_phrases_loads_no_words(project, monkeypatch):
    project.extract()
    before = snapshot(project.extract_multilingual())
    monkeypatch.setattr(vectors, "load_words", None)
    assert snapshot(project.extract_multilingual(preset=None)) == before
    assert Cache(project.extract(spans="whole")).settings.text.name == "tiny-bert"


def test_a_fit_that_was_begun_resumes_with_its_own_words(project, caplog):
    def stop(run, model, epoch):
        raise KeyboardInterrupt

    whole = fit(project.extract(), out=project.root / "whole", epochs=2)
    with pytest.raises(KeyboardInterrupt):
        fit(project.cache, out=project.root / "stopped", epochs=2, on_epoch=stop)
    resumed = fit(project.extract_multilingual(), out=project.root / "stopped", epochs=2)
    assert "goes on with the earlier words" in caplog.text
    assert all((each == Run(whole).weights()[name]).all() for name, each in Run(resumed).weights().items())


def test_earlier_words_that_are_gone_are_dropped_and_can_be_brought_back(project, caplog):
    source = shutil.copytree(project.models["bert"], project.root / "words")
    run = fit(project.extract(words=str(source)), out=project.root / "run", epochs=1)
    source.rename(project.root / "away")
    assert earlier_words(project.extract_multilingual()) == [("words", "rules")]
    project.rows[-1]["text"] = "an aardvark"
    assert earlier_words(project.extract_multilingual()) == []
    assert f"run this again with --words {source} --spans rules" in caplog.text
    with pytest.raises(ArcaError, match="other settings"):
        labels(run)
    (project.root / "away").rename(source)
    project.extract(words=str(source), spans="rules")
    assert "an aardvark" in labels(run)


@pytest.mark.parametrize("shards_written", range(5))
def test_an_extraction_that_stops_leaves_the_cache_as_it_was(project, monkeypatch, shards_written):
    before, written, write = Manifest.read(project.extract()), [], ShardFolder.write

    def stopping(*arguments):
        if len(written) == shards_written:
            raise KeyboardInterrupt
        written.append(write(*arguments))
        return written[-1]

    project.rows[0]["text"] = "an aardvark"
    with monkeypatch.context() as patch:
        patch.setattr(ShardFolder, "write", stopping)
        with pytest.raises(KeyboardInterrupt):
            project.extract_multilingual()
    after = Manifest.read(project.cache)
    assert (after.settings, after.contents) == (before.settings, before.contents)
    assert earlier_words(project.cache) == []
    assert earlier_words(project.extract_multilingual()) == [("tiny-bert", "rules")]


@pytest.mark.parametrize("table", ["expressions", "words"])
def test_damage_to_earlier_words_is_found_and_mended(arca, project, table):
    project.extract()
    before = snapshot(project.extract_multilingual())
    assert "earlier words 1: tiny-bert" in arca("inspect", project.cache).stdout
    shard = getattr(Manifest.read(project.cache).contents.earlier_words[0], table)
    (project.cache / shard.path).write_bytes(b"damaged")
    with pytest.raises(ArcaError, match=shard.name):
        inspect(project.cache, verify=True)
    assert snapshot(project.extract_multilingual()) == before


def test_token_states_bind_a_cache_to_its_words(project):
    project.extract_grids()
    with pytest.raises(ArcaError, match=r"text\.weights_sha256"):
        project.extract_grids(words=str(project.models["other-bert"]))
