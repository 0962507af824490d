import pytest

from arca.cache import ArcaError
from arca.train.loop import learning_rate
from arca.train.recipes import RECIPES, parse_assignments, resolve_recipe


def test_settings_override_the_file_which_overrides_the_recipe(tmp_path):
    (config := tmp_path / "recipe.toml").write_text("prototypes = 25\r\nepochs = 4\r\n", encoding="utf-8-sig")
    recipe = resolve_recipe("paper", config, parse_assignments(["epochs = 7", "enhancer=False", "experts=a+b"]))
    assert (recipe.width, recipe.prototypes, recipe.epochs, recipe.enhancer) == (512, 25, 7, False)
    assert recipe.experts == ("a", "b")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("prototype=3", "no setting 'prototype'. Did you mean 'prototypes'"),
        ("prototypes=many", "prototypes: .*integer"),
        ("epochs=-1", "epochs: .*greater than or equal to 0"),
        ("learning_rate=nan", "learning_rate: .*finite"),
        ("width=100", r"width \(100\) should be a multiple of attention_heads"),
        ("prototypes", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(ArcaError, match=message):
        resolve_recipe("paper", settings=parse_assignments([assignment]))


@pytest.mark.parametrize(("content", "message"), [("widht = 3", "no setting 'widht'"), ("\nwidth: 3", "line 2")])
def test_a_bad_file_is_named(tmp_path, content, message):
    (config := tmp_path / "recipe.toml").write_text(content)
    with pytest.raises(ArcaError, match=f"recipe.toml.*{message}"):
        resolve_recipe("default", config)


@pytest.mark.parametrize(("epochs_done", "rate"), [(0, 1e-4), (1.5, 5.5e-4), (3, 1e-3), (14, 5e-4), (25, 0)])
def test_the_papers_schedule(epochs_done, rate):
    assert learning_rate(RECIPES["paper"], epochs_done) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("text", "names"), [("refcoco+", ("refcoco+",)), ("refcoco++refcocog", ("refcoco+", "refcocog"))]
)
def test_a_name_may_end_in_a_plus(text, names):
    assert resolve_recipe("paper", settings={"datasets": text}).datasets == names


@pytest.mark.parametrize(("rows", "epochs"), [(100, 100), (640, 40), (120_000, 10)])
def test_a_small_data_set_gets_more_epochs_unless_told(rows, epochs):
    assert RECIPES["default"].for_rows(rows).epochs == epochs
    assert RECIPES["default"].changed({"epochs": 3}).for_rows(rows).epochs == 3


@pytest.mark.parametrize(("rows", "epochs", "decay"), [(40, 100, 1), (2368, 11, 1), (120_000, 10, 0.032)])
def test_the_default_suits_its_length_and_its_decay_to_the_data(rows, epochs, decay):
    recipe = RECIPES["default"].for_rows(rows)
    assert (recipe.epochs, recipe.weight_decay_for(rows)) == (epochs, pytest.approx(decay))
    assert RECIPES["plaed"].for_rows(rows).weight_decay_for(rows) == 0.05
