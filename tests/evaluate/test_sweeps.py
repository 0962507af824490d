import csv
import dataclasses
import itertools
import json
import statistics
from pathlib import Path

import pytest
import torch
from PIL import Image

import scenes
from arca.cache import ArcaError
from arca.cache.shards import ShardFolder
from arca.evaluate import score_splits, sweep
from arca.evaluate.labels.formats import write_csv
from arca.evaluate.sweeps import workers
from arca.evaluate.sweeps.space import Range, parse_space
from arca.evaluate.sweeps.trials import TrialScorer
from arca.train import fit, loop
from arca.train.runs import Run

QUICK = {"settings": scenes.SMALL, "epochs": 2, "workers": 1, "device": "cpu"}
FRAGILE = """
import os
from arca.train import Extension

class Fragile(Extension):
    class Settings(Extension.Settings):
        fate: str = "live"

    def losses(self, encoding, batch):
        if self.settings.fate == "die":
            os._exit(9)
        return {"live": {}}[self.settings.fate]
"""


@pytest.fixture
def epochs_trained(monkeypatch):
    trained, train_epoch = [], loop.Trainer.train_epoch
    monkeypatch.setattr(
        loop.Trainer, "train_epoch", lambda self, epoch: trained.append(epoch) or train_epoch(self, epoch)
    )
    return trained


def rewritten(path, edit, train=20, val=6):
    whole = scenes.generate(train, val)
    for number, scene in enumerate(whole):
        scene.rows[:] = [dataclasses.replace(row, **edit(number, row)) for row in scene.rows]
    return scenes.write_cache(path, whole)


def test_a_grid_is_ranked_written_out_and_its_best_can_be_fitted(scene_cache, tmp_path):
    out, vary = tmp_path / "sweep", {"learning_rate": ["1e-9", "0.02"], "enhancer": [True, False]}
    result = sweep(scene_cache, out=out, vary=vary, seeds=2, **QUICK | {"epochs": 6})
    best, means = result["settings"][0], [row["accuracy"]["mean"] for row in result["settings"]]
    by_seed = [score_splits(trial["run"])["splits"]["val"]["accuracy"] for trial in best["trials"]]
    assert (len(means), best["values"]["learning_rate"]) == (4, 0.02)
    assert means == sorted(means, reverse=True)
    assert best["accuracy"] == pytest.approx(
        {"mean": statistics.mean(by_seed), "spread": statistics.stdev(by_seed)}, abs=0.01
    )
    assert json.loads((out / "sweep.json").read_text()) == result
    assert [
        float(row["accuracy_mean"]) for row in csv.DictReader((out / "results.csv").read_text().splitlines())
    ] == means
    assert [Image.open(out / f"plot-{key}.png").format for key in vary] == ["PNG", "PNG"]

    again = fit(scene_cache, out=tmp_path / "run", recipe="paper", config=out / "best.toml", device="cpu")
    assert (again / "weights.safetensors").read_bytes() == Path(
        best["trials"][0]["run"], "weights.safetensors"
    ).read_bytes()


def test_the_cache_is_verified_once(scene_cache, tmp_path, monkeypatch):
    shards, verify = [], ShardFolder.verified_files
    monkeypatch.setattr(ShardFolder, "verified_files", lambda self, shard: shards.append(shard) or verify(self, shard))
    sweep(scene_cache, out=tmp_path, seeds=3, **QUICK)
    assert len(shards) == len(set(shards)) == 6


def test_trials_are_reused_unless_the_data_differ(tmp_path, epochs_trained):
    def fits(cache, values):
        epochs_trained.clear()
        sweep(cache, out=tmp_path / "sweep", vary={"prototypes": values}, **QUICK)
        return epochs_trained.count(1)

    cache = rewritten(tmp_path / "cache", lambda number, row: {})
    assert [fits(cache, values) for values in ([2, 3], [2, 3], [3, "4", 4])] == [2, 0, 1]
    assert fits(rewritten(tmp_path / "train", lambda number, row: {"text": "cup"} if number == 9 else {}), [2]) == 1
    assert fits(rewritten(tmp_path / "val", lambda number, row: {} if number else {"bbox": (1, 1, 9, 9)}), [2]) == 1


def test_workers_survive_a_trial_that_raises_and_one_that_dies(arca, scene_cache, tmp_path):
    (extension := tmp_path / "fragile.py").write_text(FRAGILE)
    options = "--vary", "fate=die,raise,live", "--epochs", 1, "--workers", 2, "--extension", extension, "--json"
    rows = json.loads(arca("sweep", scene_cache, "--out", tmp_path / "sweep", *options).stdout)["settings"]
    notes = {row["values"]["fate"]: row["note"][:24] for row in rows}
    assert notes == {"live": "", "die": "failed: Its process died", "raise": "failed: KeyError('raise'"}
    assert 'fate = "live"' in (tmp_path / "sweep/best.toml").read_text()


def test_trials_after_an_edit_are_not_mixed_with_those_before(scene_cache, tmp_path, monkeypatch):
    (extension := tmp_path / "fragile.py").write_text(FRAGILE)
    monkeypatch.setattr(Run, "save_metrics", lambda *_: extension.write_text(FRAGILE + "# edited"))
    (row,) = sweep(scene_cache, out=tmp_path / "sweep", seeds=2, extension=extension, **QUICK)["settings"]
    assert (row["seeds"], row["note"]) == (1, "failed: The code was edited while the sweep ran. Run it again.")


def test_other_files_are_left_alone_and_boxes_are_marked(scene_cache, tmp_path):
    (tmp_path / "sweep.json").write_text("{}")
    with pytest.raises(ArcaError, match="is not a sweep"):
        sweep(scene_cache, out=tmp_path, **QUICK)
    sweep(scene_cache, out=(out := tmp_path / "sweep"), vary={"prototypes": [2]}, **QUICK)
    (out / "plot-mine.png").touch()
    result = sweep(scene_cache, out=out, vary={"box_budget": [9]}, all_splits=True, **QUICK)
    assert {path.name for path in out.glob("*.png")} == {"plot-mine.png", "plot-box_budget.png"}
    assert {row["boxes_trained_on"] for row in [*result["settings"], *result["splits"]]} == {9}


def test_an_ablation_changes_one_thing_at_a_time(arca, scene_cache, tmp_path):
    options = "--vary", "enhancer=false", "--vary", "prototypes=3,100", "--epochs", 1, "--workers", 1
    assert "Ranked by accuracy" in arca("sweep", scene_cache, "--out", tmp_path, "--ablate", *options).stdout
    rows = json.loads((tmp_path / "sweep.json").read_text())["settings"]
    assert sorted(tuple(row["values"].values()) for row in rows) == [(False, 100), (True, 3), (True, 100)]


def test_a_search_prunes_and_resumes(scene_cache, tmp_path, epochs_trained, monkeypatch):
    vary = {"learning_rate": Range(1e-6, 3e-2), "prototypes": Range(2, 9), "contrast": ["bag", "best"]}
    options = {"out": tmp_path, "vary": vary, "trials": 8, **QUICK, "epochs": 4}
    ever_worse = itertools.count(99, -1)
    monkeypatch.setattr(TrialScorer, "score", lambda *_: next(ever_worse))

    def interrupt(run, history):
        if len(epochs_trained) == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "save_metrics", interrupt)
        with pytest.raises(KeyboardInterrupt):
            sweep(scene_cache, **options)
    rows = sweep(scene_cache, **options)["settings"]
    assert len(rows) == 8
    assert epochs_trained[:9] == [1, 2, 3, 4, 1, 2, 3, 4, 1]  # the one that was cut short goes on
    assert epochs_trained.count(1) == 8
    assert [row["note"] for row in rows] == [""] * 3 + ["pruned"] * 5
    assert epochs_trained.count(4) == sum(not row["note"] for row in rows)
    assert all(row["values"]["prototypes"] in range(2, 10) for row in rows)
    epochs_trained.clear()
    assert sweep(scene_cache, **options)["settings"] == rows
    assert not epochs_trained


def test_a_test_split_is_reported_but_never_ranks(tmp_path):
    def result(name, test_box):
        edit = {"split": "test", **test_box}
        cache = rewritten(tmp_path / name, lambda number, row: edit if number < 3 else {})
        return sweep(cache, out=tmp_path / "sweep", seeds=2, all_splits=True, **QUICK)

    true, false = result("true", {}), result("false", {"bbox": (0, 0, 400, 200)})
    assert true["settings"] == false["settings"]
    assert [row["mean"] for row in false["splits"] if row["split"] == "test"] == [0, 0]
    assert (tmp_path / "sweep/splits.csv").read_text().startswith("dataset,split,mean,spread,photos_trained_on,")


@pytest.mark.usefixtures("in_float32")
def test_the_proxy_prefers_a_head_that_can_choose_within_a_photo(tmp_path):
    cache = rewritten(tmp_path / "cache", lambda number, row: {"bbox": None}, train=100, val=40)
    result = sweep(cache, out=tmp_path / "sweep", vary={"made_phrases": [0, 4]}, **QUICK | {"epochs": 15})
    made, none = ((row["proxy"]["mean"] ** 2 / row["retrieval"]["mean"], row["values"]) for row in result["settings"])
    assert made[1] == {"made_phrases": 4}
    assert made[0] > none[0] + 5


@pytest.mark.usefixtures("in_float32")
def test_without_boxes_or_splits_held_out_photos_rank_by_the_proxy(tmp_path):
    cache = rewritten(tmp_path / "cache", lambda number, row: {"bbox": None}, train=200, val=0)
    vary = {"learning_rate": [1e-9, 0.01]}
    result = sweep(cache, out=tmp_path / "sweep", vary=vary, **QUICK | {"epochs": 15})
    trained, untrained = result["settings"]
    assert (result["ranked_by"], trained["values"]) == ("proxy", {"learning_rate": 0.01})
    assert trained["retrieval"]["mean"] > 1.5 * untrained["retrieval"]["mean"]
    assert len(Run(trained["trials"][0]["run"]).train_photos().ids) == 170
    assert "held_out_share" not in (tmp_path / "sweep/best.toml").read_text()


@pytest.mark.parametrize(
    ("variation", "message"),
    [
        ("prototypes", "KEY=A,B,C"),
        ("protoypes=1,2", "Did you mean 'prototypes'"),
        ("prototypes=1,many", "prototypes: .*integer"),
        ("seed=1,2", "Use --seeds"),
        ("datasets=attribute,relation", "rank on different rows"),
        ("dropout=0..0.5", "needs a search"),
    ],
)
def test_a_mistake_is_named_before_any_trial(scene_cache, tmp_path, variation, message):
    with pytest.raises(ArcaError, match=message):
        sweep(scene_cache, out=tmp_path / "sweep", vary=parse_space([variation]))
    assert not (tmp_path / "sweep").exists()


def test_text_in_a_csv_is_no_formula(tmp_path):
    write_csv(tmp_path / "table.csv", [["=1+1", "@x", -2.5, "refcoco+"]])
    assert (tmp_path / "table.csv").read_text() == "'=1+1,'@x,-2.5,refcoco+\n"


@pytest.mark.parametrize("search", [{}, {"trials": 2}])
def test_a_trial_that_ran_out_of_memory_is_tried_again(scene_cache, tmp_path, monkeypatch, search):
    failures, train_epoch = [], loop.Trainer.train_epoch

    def starve(self, epoch):
        if failures and failures.pop():
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return train_epoch(self, epoch)

    def notes(out, count):
        options = QUICK | search | {"workers": count, "vary": {"prototypes": Range(2, 99) if search else [2, 3]}}
        return [row["note"] for row in sweep(scene_cache, out=tmp_path / out, **options)["settings"]]

    monkeypatch.setattr(loop.Trainer, "train_epoch", starve)
    failures.append(True)
    assert notes("next time", 1) == ["", "failed: It ran out of memory."]
    assert notes("next time", 1) == ["", ""]

    monkeypatch.setattr(workers, "side_by_side", lambda work, tasks, _: ((task, work(task)) for task in tasks))
    failures.append(True)
    assert notes("at once, alone", 2) == ["", ""]
