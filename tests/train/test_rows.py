import json

import pytest

import scenes
from arca.cache import Cache
from arca.evaluate import score_splits
from arca.train import fit
from arca.train.data.rows import training_rows
from arca.train.model.methods import method_of
from arca.train.recipes import ArcaRecipe
from downloads import write_coco_photos, write_refer

pytestmark = pytest.mark.usefixtures("in_float32")


@pytest.fixture
def cache(project):
    """Photo 5 is in refcoco's val and refcocog's train. Photo 6 is in both of refcocog's splits, as in google's."""
    write_coco_photos(project.root / "coco", range(1, 8))
    folders = [
        write_refer(project.root / "refcoco", {"unc": {"train": [1, 2, 7], "val": [5]}}),
        write_refer(project.root / "refcocog", {"google": {"train": [3, 5, 6], "val": [6], "test": [7]}}),
    ]
    return project.extract(annotations=folders, images=project.root / "coco")


@pytest.mark.parametrize(
    ("datasets", "expressions", "val_seen", "test_seen"),
    [([], 8, 1, 0), (["refcocog"], 6, 2, 0), (["refcoco"], 6, 0, 1)],
)
def test_pooled_data_sets_do_not_leak_and_one_alone_is_whole(arca, cache, datasets, expressions, val_seen, test_seen):
    run = cache.with_name("run")
    report = arca("fit", cache, "--out", run, "--epochs", 1, *(f"--dataset={name}" for name in datasets)).stderr
    assert ("Leaving out 4 of 12 train rows" in report) == (not datasets)
    assert ("train photos are also in a val or test split" in report) == (datasets != ["refcoco"])
    assert json.loads((run / "run.json").read_text())["expressions"] == expressions
    splits = score_splits(run)["splits"]
    assert (splits["val"]["photos_trained_on"], splits["test"]["photos_trained_on"]) == (val_seen, test_seen)
    assert f"val: the run was trained on {val_seen} of its 2 photos" in arca("score-splits", run).stdout


@pytest.mark.usefixtures("in_pytorch")
@pytest.mark.parametrize(("family", "seen"), [("yolov3-darknet", True), ("yolov3-refclip", False), ("detr", None)])
def test_scores_say_whether_the_detector_saw_the_photos(project, family, seen):
    write_coco_photos(project.root / "coco", range(3))
    folder = write_refer(project.root / "refcoco", {"unc": {"train": [0, 1], "val": [2]}})
    yolo = {"detector": "yolov3", "detector_weights": project.models[family]} if family != "detr" else {}
    cache = project.extract(annotations=folder, images=project.root / "coco", **yolo)
    scores = score_splits(fit(cache, out=project.root / "run", epochs=1))
    assert scores["splits"]["val"]["detector_trained_on_photos"] is seen


def test_shares_of_the_photos_are_nested_and_apart_from_those_held_out(scene_cache):
    def photos(**settings):
        return [set(rows.photos.tolist()) for rows in training_rows(Cache(scene_cache), ArcaRecipe(**settings))]

    (quarter, _), (half, _), (rest, held_out) = (
        photos(train_share=0.25),
        photos(train_share=0.5, seed=1),
        photos(held_out_share=0.1),
    )
    assert (len(quarter), len(half), len(rest), len(held_out)) == (15, 30, 54, 6)
    assert quarter < half
    assert not rest & held_out


def test_a_budget_of_boxes_is_kept_to_helps_and_is_marked(arca, tmp_path):
    cache = scenes.write_cache(tmp_path / "cache", scenes.generate(train=60, val=40))
    rows = Cache(cache).select(["train"])
    _, (right, *_), count, _ = method_of(ArcaRecipe(box_budget=7)).supervision(Cache(cache), rows, None)
    chosen = Cache(cache).anchors(Cache(cache).photos.ids[rows.photos]).boxes_xyxy[right]
    assert count == 7
    assert chosen.tolist() == rows.boxes_xyxy[right.any(1)].tolist()

    settings = scenes.SMALL | {"made_phrases": 0, "epochs": 40, "learning_rate": 5e-3}
    weak, boxed = (fit(cache, out=tmp_path / str(n), settings=settings | {"box_budget": n}) for n in (0, 999))
    weak_scores, scores = score_splits(weak), score_splits(boxed)
    assert (weak_scores["boxes_trained_on"], scores["boxes_trained_on"]) == (0, 120)
    assert scores["splits"]["val"]["accuracy"] > weak_scores["splits"]["val"]["accuracy"] + 5
    assert "trained on 120 annotated boxes" in arca("score-splits", boxed).stdout
