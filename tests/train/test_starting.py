"""`fit --from`, and the word "pretrained" in place of a run."""

import json
import logging
import shutil

import pytest

import scenes
from arca.cache import ArcaError
from arca.evaluate import inspect, label, score_splits
from arca.train import fit, records, starting
from arca.train.runs import Run

pytestmark = pytest.mark.usefixtures("in_float32")


@pytest.fixture(scope="module")
def other_cache(tmp_path_factory):
    """Ten new train photos. Its val split has the 12 of `scene_cache`, and 5 of those that `scene_run` has seen."""
    generated = scenes.generate(train=70, val=12)
    for scene in generated[12:17]:
        for row in scene.rows:
            row.split = "val"
    return scenes.write_cache(tmp_path_factory.mktemp("other") / "cache", generated[:17] + generated[-10:])


@pytest.fixture
def packaged(scene_run, tmp_path, monkeypatch):
    """A head for the generated scenes, in the place of the one that comes with the package."""
    folder = shutil.copytree(scene_run, tmp_path / "package" / "pretrained")
    Run(folder).record.model_copy(update={"cache": ""}).write(folder)
    for module in (records, starting):
        monkeypatch.setattr(module, "PRETRAINED_FOLDER", folder)
    monkeypatch.chdir(tmp_path)
    return folder


def distance(first, second):
    first, second = Run(first).weights(), Run(second).weights()
    return sum((first[name] - second[name]).square().sum() for name in first) ** 0.5


def test_it_stays_near_its_start_and_takes_its_recipe(scene_run, other_cache, tmp_path):
    continued = fit(other_cache, out=tmp_path / "continued", start_from=scene_run, seed=5, epochs=3)
    afresh = fit(other_cache, out=tmp_path / "afresh", settings=scenes.SMALL, seed=5, epochs=3)
    assert 0 < distance(continued, scene_run) < distance(afresh, scene_run) / 50
    assert Run(continued).record.recipe == Run(afresh).record.recipe
    assert Run(continued).record.started_from.rate_share == 10 / 70


def test_the_share_of_the_rate_is_applied(scene_run, other_cache, tmp_path):
    """Adam's first step moves each weight by the learning rate, which warms up from a tenth."""
    run = fit(other_cache, out=tmp_path, start_from=scene_run, epochs=1, settings={"weight_decay": 0})
    moved = Run(run).weights()["text.lstm.weight_hh_l0"] - Run(scene_run).weights()["text.lstm.weight_hh_l0"]
    assert moved.abs().max() == pytest.approx(4e-3 / 10 * 10 / 70, rel=0.01)


def test_what_the_start_has_seen_counts_as_seen(scene_cache, other_cache, tmp_path, arca):
    start = fit(scene_cache, out=tmp_path / "start", settings=scenes.SMALL | {"box_budget": 7}, epochs=1)
    result = arca("fit", other_cache, "--out", tmp_path / "run", "--from", start, "--epochs", 1)
    assert "was trained on 5 photos of a val or test split" in result.stderr
    shutil.rmtree(start)
    scores = score_splits(tmp_path / "run")
    assert (scores["splits"]["val"]["photos_trained_on"], scores["boxes_trained_on"]) == (5, 7)
    assert len(Run(tmp_path / "run").train_photos().ids) == 70
    assert inspect(tmp_path / "run", verify=True)["recipe"]["box_budget"] == 0


def test_a_run_from_another_start_is_another_run(scene_run, other_cache, tmp_path):
    fit(other_cache, out=tmp_path, settings=scenes.SMALL, epochs=1)
    with pytest.raises(ArcaError, match=r"(?s)holds another run.*started_from"):
        fit(other_cache, out=tmp_path, start_from=scene_run, epochs=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"width": 64}}, r"(?s)do not fit this head.*width is 32, not 64"),
        ({"recipe": "plaed"}, "is a run of ARCA"),
        ({"settings": {"experts": "noise"}}, "the same experts"),
    ],
)
def test_another_shape_of_head_is_refused(scene_run, other_cache, tmp_path, options, message):
    with pytest.raises(ArcaError, match=message):
        fit(other_cache, out=tmp_path / "run", start_from=scene_run, **options)
    assert not (tmp_path / "run").exists()


def test_other_features_are_refused(scene_cache, tmp_path):
    with pytest.raises(ArcaError, match=r"(?s)other settings.*detector.top_k is 4, not 17"):
        fit(scene_cache, out=tmp_path, start_from="pretrained")


def test_plaed_goes_on_too(grid_cache, tmp_path):
    start = fit(grid_cache, out=tmp_path / "start", recipe="plaed", settings=scenes.SMALL_PLAED, epochs=1)
    run = fit(grid_cache, out=tmp_path / "run", start_from=start, epochs=1, seed=1)
    assert 0 < distance(run, start) < 1


def test_the_word_names_the_packaged_head(packaged, scene_run, scene_cache, arca):
    assert score_splits("pretrained", scene_cache) == score_splits(scene_run)
    assert json.loads(arca("inspect", "pretrained", "--json").stdout)["parameters"] == Run(scene_run).record.parameters
    with pytest.raises(ArcaError, match="comes without a cache"):
        label("pretrained", out="labels.jsonl")


def test_a_users_own_run_of_that_name_comes_first(packaged, other_cache, arca):
    fit(other_cache, out="pretrained", settings=scenes.SMALL, epochs=1)
    result = arca("inspect", "pretrained", "--json")
    assert json.loads(result.stdout)["expressions"] == 20
    assert "Using the run in ./pretrained" in result.stderr


def test_it_is_suggested_for_few_photos_that_it_can_read(packaged, other_cache, grid_cache, caplog, monkeypatch):
    def suggests(cache, name, **options):
        caplog.clear()
        run = Run(fit(cache, out=name, settings=scenes.SMALL, epochs=1, **options))
        assert bool(run.record.started_from) == ("start_from" in options)
        return "--from pretrained" in caplog.text

    monkeypatch.setattr(logging.getLogger("arca"), "propagate", True)
    caplog.set_level(logging.INFO, "arca")
    assert suggests(other_cache, "few")
    assert not suggests(other_cache, "started", start_from="pretrained")
    assert not suggests(grid_cache, "unreadable")
    monkeypatch.setattr(starting, "FEW_PHOTOS", 10)
    assert not suggests(other_cache, "enough")
