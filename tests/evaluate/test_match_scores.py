"""Scores, fits and sweeps on phrases with none or several targets."""

from dataclasses import replace

import numpy as np
import pytest

import scenes
from arca.cache import ArcaError, Cache
from arca.cache.boxes import iou, lists_to_xyxy, xyxy_to_xywh
from arca.evaluate import inspect, label, score_splits, sweep
from arca.evaluate.evaluator import Evaluator, ValScores
from arca.evaluate.printing import print_predictions
from arca.evaluate.scoring.metrics import auroc, pair_off
from arca.extract.annotations import Row
from arca.train import fit
from arca.train.model.interface import Predictions
from arca.train.model.plaed.labels import with_boxes
from arca.train.recipes import RECIPES
from arca.train.runs import Run
from downloads import write_json

A, B, C = [0, 0, 10, 10], [50, 50, 10, 10], [20, 0, 10, 10]


def with_lists(scene, keep_single=True):
    two, split = xyxy_to_xywh(scene.boxes_xyxy[:2]).tolist(), scene.rows[0].split
    lists = {"the zebra": [], "both things": two}
    rows = [Row("", scene.name, text, split=split, dataset="lists", bboxes=each) for text, each in lists.items()]
    return scene._replace(rows=scene.rows * keep_single + rows)


@pytest.fixture(scope="module")
def mixed_cache(tmp_path_factory):
    return scenes.write_cache(tmp_path_factory.mktemp("mixed") / "cache", list(map(with_lists, scenes.generate(6, 12))))


@pytest.fixture
def score(tmp_path):
    def score(*pairs):
        truth = [{"image": "a.jpg", "text": f"thing {n}", "bboxes": boxes} for n, (boxes, _) in enumerate(pairs)]
        offered = [{"image": "a.jpg", "text": f"thing {n}"} | row for n, (_, row) in enumerate(pairs) if row]
        files = write_json(tmp_path / "predictions.json", offered), write_json(tmp_path / "val.json", truth)
        return score_splits(*files)["splits"]["val"]

    return score


def test_a_file_is_scored_in_each_of_its_forms(score, caplog):
    matches = [{"bbox": box, "score": 0.5, "class_name": None} for box in (B, A)]
    scores = score(
        ([], {"bboxes": [], "scores": [], "presence": 0.1}),
        ([], {"bbox": A, "score": 0.2, "matches": [], "presence": 0.5}),
        ([], {"bbox": A, "presence": 0.7}),
        ([], None),
        ([A], {"bbox": A, "score": 0.5, "matches": [], "presence": 0.5}),
        ([A], {"bboxes": [B, A], "scores": [0.1, 0.9], "presence": 0.9}),
        ([A], {"bboxes": [], "scores": [], "presence": 0.0}),
        ([A, B], {"matches": matches, "presence": 0.9}),
        ([A, B], {"bboxes": [A, A], "presence": 0.9}),
        ([A, B], {"bboxes": [A, B, C], "presence": 0.9}),
    )
    expected = {"expressions": 10, "accuracy": 66.67, "mean_score": 70, "precision_at_f1": 30, "n_accuracy": 50}
    assert scores.items() >= (expected | {"t_accuracy": 66.67, "presence_auroc": 56.25, "unchanged": 77.78}).items()
    assert scores["by_targets"]["several"] == {"expressions": 3, "precision_at_f1": 33.33, "found": 100}
    assert "1 of 10 phrases have no prediction" in caplog.text


def test_what_cannot_be_scored_is_null_and_ordinary_splits_gain_no_match_scores(score):
    scores = score(([], {"bboxes": [], "presence": 0.2}))
    assert [scores[key] for key in ("accuracy", "t_accuracy", "presence_auroc", "n_accuracy")] == [None] * 3 + [100]
    assert "precision_at_f1" not in score(([A], {"bboxes": [A, B]}))


def test_pairing_equals_the_plain_greedy_loop():
    def is_exact(matches, targets):
        pairs = sorted(((iou(m, t), i, j) for i, m in enumerate(matches) for j, t in enumerate(targets)), reverse=True)
        paired = {}
        for overlap, i, j in pairs:
            if overlap > 0.5 and i not in paired and j not in paired.values():
                paired[i] = j
        return len(paired) == len(matches) == len(targets)

    random = np.random.default_rng(0)
    matches, targets = (
        lists_to_xyxy([random.uniform([0, 0, 10, 10], [5, 5, 12, 12], (n, 4)) for n in random.integers(0, 4, 400)])
        for _ in range(2)
    )
    expected = list(map(is_exact, matches.lists(), targets.lists(), strict=True))
    assert pair_off(matches, targets).tolist() == expected
    assert set(np.array(expected)[(matches.counts == 3) & (targets.counts == 3)]) == {True, False}


def test_auroc_counts_pairs():
    random = np.random.default_rng(0)
    presence, has_target = random.integers(0, 5, 60) / 4, random.random(60) < 0.6
    wins = np.sign(presence[has_target, None] - presence[~has_target])
    assert auroc(presence, has_target) == pytest.approx(50 + 50 * wins.mean(), abs=0.01)


def test_a_runs_matches_and_presence_are_scored(scene_run, mixed_cache, monkeypatch, arca):
    def predict(self, head):
        """Answer rightly, but for one match too few on the first phrase with two targets."""
        anchors_xyxy = self.cache.anchors(self.cache.photos.ids[self.rows.photos]).boxes_xyxy
        targets = self.rows.targets_xyxy.lists()
        is_match = np.array([(a[:, None] == t).all(2).any(1) for a, t in zip(anchors_xyxy, targets, strict=True)])
        is_match[3, 0] = False
        return Predictions(anchors_xyxy, np.full(is_match.shape, 0.25), 0.5 * is_match, is_match.any(1) * 0.9)

    monkeypatch.setattr(Evaluator, "predict", predict)
    val = score_splits(scene_run, mixed_cache)["splits"]["val"]
    keys = ("expressions", "precision_at_f1", "n_accuracy", "t_accuracy", "presence_auroc", "recall_at_k")
    assert [val[key] for key in keys] == [48, 97.92, 100, 100, 100, 100]
    assert "precision_at_f1" not in val["by_dataset"]["attribute"]
    lines = [line.split() for line in arca("score-splits", scene_run, mixed_cache).stdout.splitlines()]
    assert ["val", "lists", "24", "12", "12", "95.8", "100.0", "100.0", "100.0"] in lines


def test_other_rows_leave_the_accuracy_as_it_was(scene_run, scene_cache, mixed_cache):
    plain, mixed = (score_splits(scene_run, cache)["splits"]["val"] for cache in (scene_cache, mixed_cache))
    for key in ("accuracy", "recall_at_k", "interval_95", "mean_iou", "mean_score"):
        assert mixed[key] == plain[key]
    counts = {"expressions": 48, "photos": 12, "boxes": 48, "no_target": 12, "several_targets": 12, "recall_at_k": 100}
    assert inspect(mixed_cache)["splits"]["val"] == counts


def test_only_single_boxes_supervise(scene_run, mixed_cache, tmp_path):
    settings = scenes.SMALL | {"box_budget": 100}
    run = fit(mixed_cache, out=tmp_path / "run", settings=settings, epochs=1, on_epoch=ValScores())
    found = inspect(run)
    assert (found["expressions"], found["boxes_trained_on"]) == (24, 12)
    assert found["metrics"][-1]["val_accuracy"] == score_splits(run)["splits"]["val"]["accuracy"]

    cache, recipe = Cache(mixed_cache), RECIPES["plaed-paper"]
    train = cache.select(["train"])
    assert set(with_boxes(cache, train, None, recipe)[0].datasets) == {"attribute", "relation"}
    labels = label(scene_run, mixed_cache, out=tmp_path / "labels.jsonl")
    assert set(with_boxes(cache, train, labels, recipe)[0].texts) == set(train.texts) - {"the zebra"}
    image = cache.photos.names[train.photos[0]]
    lists = [
        {"image": image, "text": text, "bboxes": boxes}
        for text, boxes in [(train.texts[0], [A]), ("both things", [A, B])]
    ]
    assert with_boxes(cache, train, write_json(labels, lists), recipe)[0].texts.tolist() == [train.texts[0]]


def test_a_phrase_for_which_a_model_found_nothing_is_not_trained_on(tmp_path):
    labelled = [with_lists(scene, keep_single=False) for scene in scenes.generate(6, 0)]
    labelled = [each._replace(rows=[replace(row, score=0.5) for row in each.rows]) for each in labelled]
    cache = scenes.write_cache(tmp_path / "cache", labelled)
    run = fit(cache, out=tmp_path / "run", settings=scenes.SMALL, epochs=1)
    assert Run(run).record.train_phrase_words == ("both", "things")


def test_a_cache_without_any_single_box_is_fitted_swept_and_scored(tmp_path):
    lists = [with_lists(scene, keep_single=False) for scene in scenes.generate(6, 3)]
    cache = scenes.write_cache(tmp_path / "cache", lists)
    run = fit(cache, out=tmp_path / "run", settings=scenes.SMALL, epochs=1, on_epoch=ValScores())
    assert "val_accuracy" not in inspect(run)["metrics"][-1]
    val = score_splits(run)["splits"]["val"]
    assert (val["expressions"], val["accuracy"], inspect(cache)["splits"]["val"]["recall_at_k"]) == (6, None, None)
    options = {"out": tmp_path / "sweep", "settings": scenes.SMALL, "epochs": 1, "workers": 1}
    with pytest.raises(ArcaError, match="Drop --all-splits"):
        sweep(cache, all_splits=True, **options)
    assert sweep(cache, **options)["ranked_by"] == "proxy"


def test_the_table_shows_matches_and_then_other_candidates(capsys):
    a, b, c = ({"bbox": box, "score": 0.5, "class_name": "dog"} for box in (A, B, C))
    answers = [("cat", [], []), ("dogs", [a, b], [b, c]), ("cow", [], [b])]
    keys = ("text", "matches", "alternatives")
    print_predictions([a | dict(zip(keys, each, strict=True), unknown_words=[]) for each in answers])
    lines = [" ".join(line.split()[:3]) for line in capsys.readouterr().out.strip().splitlines()[2:]]
    assert lines == ["cat not found", "dogs dog 0", "dog 50 50", "or dog 20", "cow not found", "or dog 0", "or dog 50"]
