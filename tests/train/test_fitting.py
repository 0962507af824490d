import dataclasses
import json
from pathlib import Path

import pytest
import torch

import scenes
from arca.cache import ArcaError
from arca.cache.folders import DiskFolder
from arca.evaluate import ValScores, score_splits
from arca.train import fit, loop
from arca.train.runs import Run
from project import snapshot


def weights(cache, out, settings=None, **options):
    run = fit(cache, out=out, settings=scenes.SMALL | (settings or {}), device="cpu", **{"epochs": 3} | options)
    return (run / "weights.safetensors").read_bytes()


def test_the_seed_alone_decides_the_weights(scene_cache, tmp_path):
    first = weights(scene_cache, tmp_path / "first")
    torch.manual_seed(99)
    assert weights(scene_cache, tmp_path / "again", on_epoch=ValScores()) == first
    assert weights(scene_cache, tmp_path / "other", seed=1) != first


def test_the_callers_random_numbers_are_left_alone(scene_cache, tmp_path):
    before = torch.get_rng_state()
    weights(scene_cache, tmp_path)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("train_words", [False, True])
def test_boxes_and_val_rows_change_no_weight(tmp_path, train_words):
    whole = scenes.generate(train=40, val=8)
    whole[0].rows.append(dataclasses.replace(whole[0].rows[0], text="aardvark beside zebra"))
    bare = [scene._replace(rows=[dataclasses.replace(row, bbox=None) for row in scene.rows]) for scene in whole[8:]]
    caches = scenes.write_cache(tmp_path / "whole", whole), scenes.write_cache(tmp_path / "bare", bare, "zarr")
    with_them, without = (weights(cache, f"{cache}-run", {"train_words": train_words}) for cache in caches)
    assert with_them == without
    assert Run(tmp_path / "whole-run").record.identity() == Run(tmp_path / "bare-run").record.identity()


def test_an_interrupted_fit_resumes_to_the_same_weights(scene_cache, tmp_path):
    def interrupt(run, model, epoch):
        if epoch == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        weights(scene_cache, tmp_path / "broken", on_epoch=interrupt)
    with pytest.raises(ArcaError, match="did not finish"):
        score_splits(tmp_path / "broken")
    trained = []
    resumed = weights(scene_cache, tmp_path / "broken", on_epoch=lambda run, model, epoch: trained.append(epoch))

    assert trained == [3]
    assert resumed == weights(scene_cache, tmp_path / "unbroken")
    assert [metrics["epoch"] for metrics in Run(tmp_path / "broken").metrics()] == [1, 2, 3]
    assert not (tmp_path / "broken/checkpoint.safetensors").exists()


def test_a_finished_run_is_not_trained_again(scene_cache, tmp_path):
    weights(scene_cache, tmp_path)
    before = snapshot(tmp_path)
    weights(scene_cache, tmp_path, on_epoch=lambda *_: pytest.fail("trained again"))
    assert snapshot(tmp_path) == before


def test_a_folder_with_another_run_is_refused_and_kept(scene_cache, tmp_path, monkeypatch):
    run = tmp_path / "run"
    weights(scene_cache, run)
    before = snapshot(run)
    with pytest.raises(ArcaError, match=r"(?s)run holds another run.*recipe\.seed is 0, not 1"):
        weights(scene_cache, run, seed=1)
    with pytest.raises(ArcaError, match="rows_sha256"):
        weights(scenes.write_cache(tmp_path / "fewer", scenes.generate(train=59, val=0)), run)
    assert snapshot(run) == before


def test_a_folder_of_other_things_or_in_use_is_refused(scene_cache, tmp_path):
    with DiskFolder(tmp_path).sole_writer(), pytest.raises(ArcaError, match="Another process"):
        weights(scene_cache, tmp_path)
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(ArcaError, match="is not a run"):
        weights(scene_cache, tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        (0, {}, "no split 'train'.*Choose from: val"),
        (1, {}, "The split 'train' .* needs at least 2"),
        (4, {"datasets": ["relations"]}, "no data set 'relations'. Did you mean 'relation'"),
        (4, {"settings": {"experts": "depth"}}, "no cached expert 'depth'.*colours, noise"),
        (4, {"device": "cuda:99"}, "'cuda:99' is not available"),
    ],
)
def test_what_cannot_be_trained_on_is_named_before_anything_is_written(tmp_path, train, options, message):
    cache = scenes.write_cache(tmp_path / "cache", scenes.generate(train=train, val=2))
    with pytest.raises(ArcaError, match=message):
        fit(cache, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_loss_that_is_not_finite_stops_the_fit_and_keeps_the_last_good_epoch(scene_cache, tmp_path, monkeypatch):
    rate = loop.learning_rate
    with monkeypatch.context() as patch:
        patch.setattr(loop, "learning_rate", lambda recipe, done: 1e30 if done >= 2 else rate(recipe, done))
        with pytest.raises(ArcaError, match=r"non-finite in epoch 3\. The checkpoint of epoch 2 is kept"):
            weights(scene_cache, tmp_path / "run")
    assert not Run(tmp_path / "run").finished
    assert len(Run(tmp_path / "run").checkpoint()[1]) == 2
    assert weights(scene_cache, tmp_path / "run") == weights(scene_cache, tmp_path / "unbroken")


OF_MATCHES = "holds", "reading", "presence"


@pytest.mark.parametrize(
    ("settings", "losses"),
    [
        ({"enhancer": False}, {"contrast", "made", *OF_MATCHES, "consistency"}),
        ({"relation_encoder": False}, {"contrast", "made", *OF_MATCHES, "diversity"}),
        ({"diversity_weight": 0, "consistency_weight": 0, "made_phrases": 0}, {"contrast"}),
        (
            {"joint_contrast": False, "box_budget": 5},
            {"attribute", "relation", "made", *OF_MATCHES, "box", "diversity", "consistency"},
        ),
        ({"experts": "none", "train_words": True}, {"contrast", "made", *OF_MATCHES, "diversity", "consistency"}),
    ],
)
def test_parts_can_be_switched_off(scene_cache, tmp_path, settings, losses):
    weights(scene_cache, tmp_path, settings, epochs=1, datasets=["relation"], on_epoch=ValScores())
    metrics = json.loads((tmp_path / "metrics.jsonl").read_text())
    assert {name.removesuffix("_loss") for name in metrics if name.endswith("_loss")} == losses
    assert metrics["val_accuracy"] == score_splits(tmp_path, datasets=["relation"])["splits"]["val"]["accuracy"]
    assert Run(tmp_path).record.expressions == 60


def test_trained_words_move_only_the_words_of_train_rows(scene_cache, tmp_path):
    weights(scene_cache, tmp_path, {"train_words": True})
    offsets = Run(tmp_path).load_model(torch.device("cpu")).text.word_offsets
    assert offsets.any(1).tolist() == [False] + [True] * len(Run(tmp_path).record.vocabulary)


def test_a_data_set_without_train_rows_is_not_passed_over(tmp_path):
    whole = scenes.generate(train=4, val=1)
    whole[0].rows[0] = dataclasses.replace(whole[0].rows[0], dataset="held-out")
    with pytest.raises(ArcaError, match="'held-out' has no rows in the split 'train'"):
        fit(scenes.write_cache(tmp_path / "cache", whole), out=tmp_path / "run", datasets=["relation", "held-out"])


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_a_resumed_fit_lets_go_of_its_checkpoint(scene_cache, tmp_path):
    def interrupt(run, model, epoch):
        if epoch == 2:
            raise KeyboardInterrupt

    def look(run, model, epoch):
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()

    with pytest.raises(KeyboardInterrupt):
        fit(scene_cache, out=tmp_path, settings=scenes.SMALL, epochs=2, on_epoch=interrupt)
    assert (tmp_path / "checkpoint.safetensors").exists()
    fit(scene_cache, out=tmp_path, settings=scenes.SMALL, epochs=2, on_epoch=look)
