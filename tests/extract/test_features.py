"""`extract_features` with miniature models: what it computes, what it reuses, and what it refuses."""

import os
import re
import shutil
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest

from arca.cache import ArcaError, Cache
from arca.cache.folders import DiskFolder
from arca.cache.shards import ShardFolder
from arca.evaluate import ValScores, inspect, label, score_splits, sweep
from arca.extract.annotations import read_annotations
from arca.extract.jobs import encoder, workers
from arca.extract.photos import survey
from arca.extract.sources import Registry
from arca.train import fit
from arca.train.runs import Run
from project import features_of, noise_photo, snapshot


@pytest.fixture
def work(monkeypatch):
    """Returns the models loaded and the number of photos decoded since it was last called."""

    def noting(load):
        return lambda registry, model, *rest: events.append(model.name) or load(registry, model, *rest)

    events, load_photo = [], workers.load_surveyed
    monkeypatch.setattr(Registry, "load", noting(Registry.load))
    monkeypatch.setattr(encoder, "load_model", noting(encoder.load_model))
    monkeypatch.setattr(workers, "load_surveyed", lambda *arguments: events.append("photos") or load_photo(*arguments))

    def since():
        counts = Counter(events)
        events.clear()
        return counts

    return since


def test_the_cache_holds_the_rows_and_their_photos_features(project):
    project.rows[0]["dataset"], project.rows[1]["dataset"] = "RefCOCO+", " refcoco+"
    cache = Cache(project.extract())
    rows, anchors = cache.expressions, cache.anchors(cache.photos.ids)
    assert rows.texts.tolist() == [row["text"] for row in project.rows]
    assert cache.photos.names[rows.photos].tolist() == [row["image"] for row in project.rows]
    assert cache.words.words[rows.tokens[:2]].tolist() == [["left", "dog", "", ""], ["the", "cup", "by", "a"]]
    assert rows.datasets[:3].tolist() == ["RefCOCO+", "RefCOCO+", "default"]
    assert rows.subject_spans[1].tolist() == [1, 2]
    assert rows.boxes_xyxy[0].tolist() == [5, 6, 45, 36]
    assert cache.photos.sizes[:2].tolist() == [[70, 90], [96, 64]]
    assert cache.settings.detector.classes == ("cat", "dog", "cup")
    assert anchors.features.shape == (6, 5, 32)
    assert (anchors.boxes_xyxy[..., 2:] <= cache.photos.sizes[:, None]).all()
    assert cache.expert_features(cache.settings.experts[0], cache.photos.ids).shape == (6, 5, 16)


def test_hdf5_and_zarr_hold_the_same(project):
    hdf5, zarr = (project.extract(store=store, out=project.root / store) for store in ("hdf5", "zarr"))
    np.testing.assert_equal(features_of(zarr), features_of(hdf5))
    np.testing.assert_equal(asdict(Cache(zarr).expressions), asdict(Cache(hdf5).expressions))
    assert Cache(project.extract(out=zarr)).manifest.store == "zarr"


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_only_what_is_new_is_computed(project, work, store):
    project.extract(store=store)
    assert work() == {"tiny-bert": 1, "tiny-detr": 1, "tiny-dinov2": 1, "photos": 6}

    before = snapshot(project.cache)
    project.extract()
    assert not work()
    assert snapshot(project.cache) == before

    project.rows[0]["text"] = "new words"
    project.extract()
    assert work() == {"tiny-bert": 1}

    project.add_photo(6)
    project.extract()
    assert work() == {"tiny-bert": 1, "tiny-detr": 1, "tiny-dinov2": 1, "photos": 1}

    project.extract(experts=[str(project.models["other-dinov2"])])
    assert work() == {"other-dinov2": 1, "photos": 7}

    both = [str(project.models[name]) for name in ("dinov2", "other-dinov2")]
    project.extract(experts=both)
    assert not work()
    np.testing.assert_equal(
        features_of(project.cache), features_of(project.extract(out=project.root / "new", experts=both))
    )


def test_an_earlier_expert_is_kept_but_binds_no_later_extraction(project, work):
    project.extract(experts=[str(project.models["other-dinov2"])])
    cache = Cache(project.extract())
    earlier = cache.manifest.stored.expert("other-dinov2")
    assert [expert.name for expert in cache.settings.experts] == ["tiny-dinov2"]
    assert len(cache.expert_features(earlier, cache.photos.ids)) == 6

    work()
    project.add_photo(6)
    cache = Cache(project.extract())
    assert "other-dinov2" not in work()
    with pytest.raises(ArcaError, match=r"again with --expert .*other-dinov2"):
        cache.expert_features(earlier, cache.photos.ids)


def test_another_file_replaces_the_expressions_and_keeps_the_features(project, work):
    project.extract()
    all_rows, project.rows = project.rows, project.rows[:2]
    assert len(Cache(project.extract()).expressions) == 2
    project.rows = all_rows
    assert len(Cache(project.extract()).expressions) == 12
    assert work()["photos"] == 6
    assert len(list((project.cache / "shards").glob("expressions-*"))) == 1


def test_a_photo_is_known_by_its_bytes(project, work):
    first, second = project.photos / "first.bmp", project.photos / "copy.bmp"
    noise_photo(10).save(first)
    shutil.copy(first, second)
    project.rows = [{"image": path.name, "text": "dog"} for path in (first, second)]
    old = features_of(project.extract())["features"]
    assert work()["photos"] == 1

    status = first.stat()
    noise_photo(11).save(first)  # the same length, and then the same date
    os.utime(first, ns=(status.st_atime_ns, status.st_mtime_ns))
    new = features_of(project.extract())["features"]
    assert work()["photos"] == 1
    assert [np.array_equal(*pair) for pair in zip(old, new, strict=True)] == [True, False]


def test_an_interrupted_extraction_keeps_its_work_and_resumes(project, work, monkeypatch):
    def interrupt(bar, photos):
        bar.n += photos
        if bar.n == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(workers, "SHARD_PHOTOS", 3)
        patch.setattr(workers.tqdm, "update", interrupt)
        with pytest.raises(KeyboardInterrupt):
            project.extract()
    with pytest.raises(ArcaError, match="did not finish"):
        Cache(project.cache)
    (leftover := project.cache / "shards" / f"anchors-{'0' * 16}.h5.partial").write_text("half")
    work()
    project.extract()
    assert work()["photos"] == 2
    assert not leftover.exists()
    np.testing.assert_equal(features_of(project.cache), features_of(project.extract(out=project.root / "new")))


@pytest.mark.parametrize(("kind", "photos"), [("anchors", 2), ("expert", 2), ("words", 0), ("expressions", 0)])
def test_only_a_damaged_shard_is_recomputed(project, work, monkeypatch, kind, photos):
    monkeypatch.setattr(workers, "SHARD_PHOTOS", 2)
    before = features_of(project.extract())
    next((project.cache / "shards").glob(f"{kind}-*")).write_text("damaged")
    work()
    np.testing.assert_equal(features_of(project.extract()), before)
    assert work()["photos"] == photos


def test_other_settings_are_refused_by_name(project, work):
    project.extract()
    before = snapshot(project.cache)
    namesake = shutil.copytree(project.models["other-dinov2"], project.root / "tiny-dinov2")
    work()
    for changes, message in [
        ({"top_k": 4}, "detector.top_k is 5, not 4"),
        ({"size": 128}, "detector.size is 96, not 128"),
        ({"detector": str(project.models["other-detr"])}, "detector.weights_sha256"),
        ({"experts": [str(namesake)]}, "experts.tiny-dinov2.weights_sha256"),
        ({"store": "zarr"}, 'store is "hdf5", not "zarr"'),
    ]:
        with pytest.raises(ArcaError, match=message):
            project.extract(**changes)
    assert not work()
    assert snapshot(project.cache) == before


def test_moving_the_cache_the_photos_and_the_models_costs_nothing(project, work):
    project.extract()
    work()
    cache = shutil.move(project.cache, project.root / "moved")
    photos = shutil.copytree(project.photos, project.root / "copies")
    detector, expert = (str(shutil.copytree(project.models[name], project.root / name)) for name in ("detr", "dinov2"))
    project.extract(out=cache, images=photos, detector=detector, experts=[expert])
    assert not work()
    assert [expert.name for expert in Cache(cache).settings.experts] == ["tiny-dinov2"]


def test_all_missing_photos_are_named_before_any_model_loads(project, work):
    for name in ("1.png", "3.png"):
        (project.photos / name).unlink()
    with pytest.raises(
        ArcaError, match=r"(?s)2 of 6 photos.*1\.png: No such file.*rows\.jsonl, line 3.*3\.png.*line 7"
    ):
        project.extract()
    assert not work()
    assert not project.cache.exists()


def test_corrupt_photos_cost_no_other_and_count_as_misses(arca, project, work):
    noise_photo(0, (300, 200)).save(path := project.photos / "cut.jpg")
    whole = path.read_bytes()
    path.write_bytes(whole[:1500])
    (project.photos / "3.png").write_text("not a photo")
    project.rows.insert(0, {"image": "cut.jpg", "text": "dog", "bbox": [1, 1, 9, 9], "split": "val"})
    result = arca(*project.command_line())
    assert result.exit_code == 1
    assert re.search(r"(?s)2 of 7 photos.*3\.png: not in an image format.*cut\.jpg: .*truncated", result.stderr)
    assert inspect(project.cache)["unreadable_photos"] == ["3.png", "cut.jpg"]

    run, truth = fit(project.cache, out=project.root / "run", epochs=1), project.annotations
    assert Run(run).record.expressions == 6
    assert "1 phrases on photos that could not be decoded count as misses" in arca("score-splits", run).stdout
    labels = label(run, out=project.root / "labels.jsonl")
    scores = [score_splits(*pair)["splits"]["val"] for pair in [(run,), (labels, project.cache), (labels, truth)]]
    assert [each["expressions"] for each in scores] == [5] * 3
    assert len({each["mean_iou"] for each in scores}) == 1

    path.write_bytes(whole)
    noise_photo(3).save(project.photos / "3.png")
    work()
    assert len(Cache(project.extract()).expressions) == 13
    assert work()["photos"] == 2


def test_a_fit_and_a_sweep_count_those_misses_too(project):
    whole = Cache(project.extract())
    run = fit(project.cache, out=project.root / "run", epochs=1)
    for row, found in zip(project.rows, read_annotations([label(run, out=project.root / "labels.jsonl")]), strict=True):
        row["bbox"] = found.bbox  # so that the run is right wherever it can be
    (project.photos / whole.photos.names[5]).write_text("not a photo")
    with pytest.raises(ArcaError, match="ready for use"):
        project.extract()
    again = Run(fit(project.cache, out=project.root / "again", epochs=1, on_epoch=ValScores()))
    swept = sweep(project.cache, out=project.root / "sweep", epochs=1, workers=1)["settings"][0]["accuracy"]["mean"]
    assert score_splits(run)["splits"]["val"]["accuracy"] == again.metrics()[0]["val_accuracy"] == swept == 50


def test_a_folder_of_corrupt_photos_replaces_nothing(project):
    before = Cache(project.extract()).manifest
    for path in project.photos.iterdir():
        path.write_text("not a photo")
    with pytest.raises(ArcaError, match="None of the photos"):
        project.extract()
    assert Cache(project.cache).manifest == before


def test_photos_that_were_hashed_before_an_interruption_are_not_hashed_again(project, monkeypatch):
    hashed, identify = [], survey.identify

    def stop_at_the_fifth(folder, name, stamp):
        hashed.append(name)
        if len(hashed) == 5:
            raise KeyboardInterrupt
        return identify(folder, name, stamp)

    monkeypatch.setattr(survey, "identify", stop_at_the_fifth)
    monkeypatch.setattr(survey, "NOTE_SECONDS", 0)
    monkeypatch.setattr(survey, "PHOTOS_AT_ONCE", 1)
    with pytest.raises(KeyboardInterrupt):
        project.extract()
    assert not Cache(project.extract()).manifest.surveyed
    assert hashed[5:] == ["4.png", "5.png"]


def test_a_box_may_overhang_only_a_little(project):
    project.rows[0]["bbox"], project.rows[1]["bbox"] = [-2, 50, 30, 43], [40, 50, 65, 85]
    with pytest.raises(ArcaError, match=r"photo's pixels\.\n.*line 2: bbox .* 70 x 90$"):
        project.extract()


def test_a_bare_folder_gives_train_rows_without_text_but_never_replaces_expressions(project):
    (project.photos / "notes.txt").write_text("no photo")
    (project.photos / "._0.png").write_text("left by macOS")
    rows = Cache(project.extract(annotations=[])).expressions
    assert (len(rows), rows.has_phrase.any(), set(rows.splits)) == (6, False, {"train"})
    project.extract()
    with pytest.raises(ArcaError, match="has expressions"):
        project.extract(annotations=[])


def test_a_limit_takes_photos_from_every_split(project):
    cache = Cache(project.extract(limit=3))
    assert cache.photos.names.tolist() == ["0.png", "1.png", "4.png"]
    assert list(dict.fromkeys(cache.expressions.splits)) == ["train", "val"]


def test_a_folder_of_other_things_or_in_use_is_refused(project):
    with pytest.raises(ArcaError, match="is not a cache"):
        project.extract(out=project.photos)
    with DiskFolder(project.cache).sole_writer(), pytest.raises(ArcaError, match="Another process"):
        project.extract()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preset": "papr"}, "no preset 'papr'"),
        ({"detector": "dert"}, "no detector 'dert'. Did you mean 'detr'"),
        ({"top_k": 0}, "top_k: "),
        ({"top_k": 25}, "proposes only 24"),
        ({"store": "csv"}, "no store 'csv'"),
        ({"device": "tpu"}, "'tpu' is not available"),
        ({"images": "nowhere"}, "nowhere is not a folder"),
        ({"annotations": "nowhere.jsonl"}, "nowhere.jsonl does not exist"),
    ],
)
def test_a_mistaken_option_is_named_and_binds_nothing(project, changes, message):
    with pytest.raises(ArcaError, match=message):
        project.extract(**changes)
    assert len(Cache(project.extract()).photos) == 6


def test_too_little_space_shows_at_the_first_photo(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5000))
        with pytest.raises(ArcaError, match="The features need about"):
            project.extract()
    assert len(Cache(project.extract()).photos) == 6


def test_a_reader_is_not_disturbed_by_an_extraction(project, monkeypatch):
    def extend(*_):
        project.add_photo(len(project.rows), "val")
        project.extract(experts=[str(project.models["other-dinov2"])])

    scores = ValScores()
    run = fit(project.extract(), out=project.root / "run", epochs=2, on_epoch=lambda *now: extend() or scores(*now))
    assert (run / "weights.safetensors").exists()

    read = ShardFolder.read

    def overtaken(*arguments):
        monkeypatch.setattr(ShardFolder, "read", read)
        extend()
        return read(*arguments)

    monkeypatch.setattr(ShardFolder, "read", overtaken)
    assert len(Cache(project.cache).photos) == 9
