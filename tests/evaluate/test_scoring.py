import dataclasses
import json
import shutil

import numpy as np
import pytest

import scenes
from arca.cache import ArcaError
from arca.cache.boxes import hits
from arca.evaluate import inspect, label, score_splits
from arca.evaluate.scoring.metrics import interval
from arca.train import fit


def edited_val(tmp_path, edit, **options):
    """The val scenes of `scene_cache` alone, with `edit(number, row)` giving each row's changes."""
    val = scenes.generate(train=0, val=12)
    for number, scene in enumerate(val):
        scene.rows[:] = [dataclasses.replace(row, **edit(number, row)) for row in scene.rows]
    return scenes.write_cache(tmp_path / "edited", val, **options)


def read_labels(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_exactly_half_is_a_miss():
    predicted = np.array([[0, 0, 10, 5], [0, 0, 10, 5.01], [20, 20, 30, 30]])
    assert hits(predicted, np.array([0, 0, 10, 10])).tolist() == [False, True, False]


def test_the_score_is_that_of_the_labels(scene_run, tmp_path):
    truth = [row for scene in scenes.generate(train=0, val=12) for row in scene.rows]
    labels = read_labels(label(scene_run, out=tmp_path / "labels.jsonl", splits=["val"]))
    right = np.array([tuple(labelled["bbox"]) == row.bbox for labelled, row in zip(labels, truth, strict=True)])

    val = score_splits(scene_run)["splits"]["val"]
    assert 0 < right.mean() < 1
    for part, flags in [
        (val, right),
        (val["by_dataset"]["attribute"], right[::2]),
        (val["by_dataset"]["relation"], right[1::2]),
    ]:
        assert (part["expressions"], part["accuracy"], part["recall_at_k"]) == (
            len(flags),
            round(100 * flags.mean(), 2),
            100,
        )
    assert (val["photos"], val["photos_trained_on"], val["detector_trained_on_photos"]) == (12, 0, None)


def test_the_interval_resamples_whole_photos():
    right = np.repeat(np.arange(100) % 2, 10)
    assert interval(right, np.arange(1000)) == pytest.approx([46.9, 53.1], abs=0.6)
    assert interval(right, np.arange(1000) // 10) == pytest.approx([40.2, 59.8], abs=1.5)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_another_models_predictions_are_scored_by_the_same_rules(arca, tmp_path):
    truth = [{"image": f"{n:012}.jpg", "text": "left dog", "bbox": [0, 0, 100, 100], "split": "val"} for n in range(5)]
    widths = {3: 50, 2: 60, 1: 80, 0: 95}
    predicted = [
        {"image": f"COCO_train2014_{n:012}.jpg", "text": "Left dog!", "bbox": [0, 0, w, 100]} for n, w in widths.items()
    ]
    predicted.append(truth[4] | {"bbox": [0, 0, 0, 0]})
    test = [truth[4] | {"split": "test"}]
    files = write_rows(tmp_path / "theirs.jsonl", predicted), write_rows(tmp_path / "truth.jsonl", truth + test)
    result = arca("score-splits", *files, "--json")
    expected = {"expressions": 5, "accuracy": 60, "accuracy_at_75": 40, "accuracy_at_90": 20, "mean_iou": 57}
    assert list(splits := json.loads(result.stdout)["splits"]) == ["val"]
    assert splits["val"].items() >= (expected | {"recall_at_k": None}).items()
    assert "1 of 5 phrases have no prediction" in result.stderr
    assert "60.0" in arca("score-splits", *files).stdout
    assert "name the truth too" in arca("score-splits", files[0]).stderr


def test_predictions_on_a_resized_copy_are_scaled(tmp_path):
    def coco(name, side, **more):
        boxes = [{"image_id": 1, "bbox": [0, 0, side / 2, side / 2], "text": "dog", **more}]
        content = {"images": [{"id": 1, "file_name": "a.jpg", "width": side, "height": side}], "annotations": boxes}
        return write_rows(tmp_path / name, [content])

    scores = score_splits(coco("theirs.json", 100, dataset="mine"), coco("truth.json", 400, split="test"))
    assert scores["splits"]["test"]["mean_iou"] == 100


@pytest.mark.parametrize("file_format", ["jsonl", "csv", "coco"])
def test_a_runs_labels_score_as_the_run_does(scene_run, scene_cache, tmp_path, file_format):
    for _ in range(2):  # predictions may be replaced
        labels = label(scene_run, out=tmp_path / "labels", file_format=file_format)
    ours, from_file = (score_splits(scored, scene_cache)["splits"]["val"] for scored in (scene_run, labels))
    for key in ("expressions", "accuracy", "interval_95", "mean_iou"):
        assert from_file[key] == ours[key]


def test_a_target_that_no_anchor_covers_is_a_miss(scene_run, tmp_path):
    cache = edited_val(tmp_path, lambda number, row: {"bbox": (0, 0, 400, 200)} if row.dataset == "relation" else {})
    val = score_splits(scene_run, cache)["splits"]["val"]
    assert val["by_dataset"]["relation"].items() >= {"expressions": 12, "accuracy": 0, "recall_at_k": 0}.items()
    assert val["recall_at_k"] == inspect(cache)["splits"]["val"]["recall_at_k"] == 50


def test_predictions_and_rows_without_boxes_are_not_scored_against(scene_run, tmp_path):
    cache = edited_val(tmp_path, lambda number, row: [{"score": 0.9}, {"bbox": None}, {}][number % 3])
    assert score_splits(scene_run, cache)["splits"]["val"]["expressions"] == 8


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ([], "no split besides 'train' with annotated boxes"),
        (["val"], "'val' .* no annotated"),
        (["test"], "no split 'test'"),
    ],
)
def test_an_empty_split_is_named(scene_run, tmp_path, splits, message):
    with pytest.raises(ArcaError, match=message):
        score_splits(scene_run, edited_val(tmp_path, lambda number, row: {"bbox": None}), splits=splits)


@pytest.mark.parametrize("train_words", [False, True])
def test_any_cache_with_the_same_settings_serves_whatever_its_vocabulary(scene_cache, tmp_path, train_words):
    run = fit(scene_cache, out=tmp_path / "run", settings=scenes.SMALL | {"train_words": train_words}, epochs=2)
    other = edited_val(tmp_path, lambda number, row: {} if number else {"text": "an aardvark"}, store="zarr")
    ours, theirs = (read_labels(label(run, cache, out=tmp_path / "labels.jsonl"))[2:24] for cache in (None, other))
    assert [row["bbox"] for row in theirs] == [row["bbox"] for row in ours]
    assert [row["score"] for row in theirs] == pytest.approx([row["score"] for row in ours], abs=2e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detector": scenes.SETTINGS.detector.model_copy(update={"size": 9})}, "detector.size is 9, not 400"),
        ({"experts": scenes.SETTINGS.experts[:1]}, "the expert noise is missing"),
    ],
)
def test_a_cache_with_other_settings_is_refused(scene_run, tmp_path, changes, message):
    cache = edited_val(tmp_path, lambda number, row: {}, settings=scenes.SETTINGS.model_copy(update=changes))
    with pytest.raises(ArcaError, match=message):
        score_splits(scene_run, cache)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]])
def test_damaged_weights_are_never_scored(scene_run, tmp_path, damage):
    weights = shutil.copytree(scene_run, tmp_path / "run") / "weights.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(ArcaError, match=r"weights\.safetensors is damaged"):
        score_splits(tmp_path / "run")


def test_labels_keep_the_rows_order_and_text(scene_run, tmp_path):
    val = scenes.generate(train=0, val=3)
    rows = [dataclasses.replace(val[n % 3].rows[0], text=f' The "CUP", é {n}!', bbox=None) for n in (2, 0, 1, 5, 3)]
    mixed = scenes.write_cache(
        tmp_path / "mixed", [val[0]._replace(rows=rows), *(s._replace(rows=[]) for s in val[1:])]
    )
    labels = read_labels(label(scene_run, mixed, out=tmp_path / "new/labels.jsonl"))
    assert [(each["image"], each["text"]) for each in labels] == [(row.image, row.text) for row in rows]
    for each in labels:
        assert each["bbox"][:2] in val[int(each["image"][-1])].boxes_xyxy[:, :2].tolist()
        assert 0 < each["score"] <= 1


def test_labels_never_replace_annotations(scene_run, tmp_path):
    (out := tmp_path / "mine.jsonl").write_text(mine := '{"image": "a.jpg", "text": "dog", "bbox": [1, 2, 3, 4]}')
    with pytest.raises(ArcaError, match=r"mine\.jsonl exists"):
        label(scene_run, out=out)
    assert out.read_text() == mine
