import pytest

import scenes
from arca.cache import ArcaError
from arca.evaluate import label, score_splits
from arca.train import fit
from arca.train.runs import Run

LOSS = """
import torch
from arca.train import Extension

class Pull(Extension):
    class Settings(Extension.Settings):
        goal: float = 1.0

    def __init__(self, recipe, settings):
        super().__init__(recipe, settings)
        self.value = torch.nn.Parameter(torch.zeros(()))

    def losses(self, encoding, batch):
        return {"pull": (self.value - self.settings.goal) ** 2}
"""
MODULE = (
    LOSS
    + """
    def anchors(self, routed, scenes):
        return routed + self.value
"""
)


def fitted(cache, tmp_path, source, **settings):
    (file := tmp_path / "mine.py").write_text(source)
    return fit(cache, out=tmp_path / "run", settings=scenes.SMALL | settings, epochs=2, extension=file), file


def test_a_loss_trains_with_its_settings_and_predictions_need_no_file(scene_cache, tmp_path):
    run, file = fitted(scene_cache, tmp_path, LOSS, goal="-3")
    file.unlink()
    assert Run(run).record.recipe.extension == {"goal": -3}
    assert Run(run).metrics()[0]["pull_loss"] == pytest.approx(9, abs=0.1)
    assert Run(run).weights()["extension.value"] < 0
    assert score_splits(run)["splits"]["val"]["expressions"] == 24


def test_it_may_import_its_neighbours_and_tie_weights(scene_cache, tmp_path):
    (tmp_path / "my_constants.py").write_text("START = 7.0")
    source = "import my_constants" + LOSS.replace("self.value = ", "self.value = self.twin = ")
    weights = Run(fitted(scene_cache, tmp_path, source.replace("zeros(())", "tensor(my_constants.START)"))[0]).weights()
    assert weights["extension.twin"] == weights["extension.value"] == pytest.approx(7, abs=0.1)


def test_a_module_is_run_only_when_the_user_names_its_very_file(scene_cache, tmp_path):
    run, file = fitted(scene_cache, tmp_path, MODULE)
    assert label(run, out=tmp_path / "labels.jsonl", extension=file).read_text()
    file.write_text("raise SystemExit")
    with pytest.raises(ArcaError, match=r"mine\.py\. Name that with --extension"):
        score_splits(run)
    with pytest.raises(ArcaError, match="has changed since"):
        score_splits(run, extension=file)
    with pytest.raises(ArcaError, match="code_sha256"):
        fitted(scene_cache, tmp_path, MODULE + "EDITED = True")


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("import torch", {}, "one subclass of arca.train.Extension, not 0"),
        (LOSS.replace("goal", "width"), {}, "settings width, which the recipe has too"),
        (LOSS.replace("Settings(Extension.Settings)", "Settings"), {}, r"class Settings\(Extension\.Settings\)"),
        ("import torch\ntorch.nonesuch", {}, r"mine\.py, line 2: AttributeError"),
        (LOSS, {"gaol": 1}, "no setting 'gaol'. Did you mean 'goal'"),
        (LOSS, {"goal": "far"}, "goal: .*number"),
    ],
)
def test_a_mistake_is_named(scene_cache, tmp_path, source, settings, message):
    with pytest.raises(ArcaError, match=message):
        fitted(scene_cache, tmp_path, source, **settings)
