"""The digest follows what a fit runs. These tests edit real files: a copy of the package, and a user's own."""

import runpy
import shutil

import pytest

import scenes
from arca.cache import ArcaError
from arca.evaluate import sweep
from arca.extract.experts import REGISTRY
from arca.extract.sources import Family
from arca.train import fit
from arca.train.code_digest import LOADED, PACKAGE, code_digest
from arca.train.recipes import RECIPES

DINOV2 = scenes.SETTINGS.experts[0].model_copy(update={"family": "dinov2"})
FITS = {"default", "plaed", "plaed-paper"}
EXTENSION = """
from arca.train import Extension
import helpers_of_the_digest_test.losses

class Mine(Extension):
    def losses(self, encoding, batch):
        return {"mine": helpers_of_the_digest_test.WEIGHT * encoding.anchors.mean()}
"""


@pytest.fixture(scope="module")
def digests(tmp_path_factory):
    """Loads the module as a new process would, from a copy of the package with some text added to one file."""
    root = tmp_path_factory.mktemp("package")
    for path in LOADED:
        (copy := root / path.relative_to(PACKAGE)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    module = runpy.run_path(str(root / "train/code_digest.py"), run_name="arca.train.code_digest")
    loaded = module["code_digest"].__globals__["LOADED"]

    def after(name="train/loop.py", edit=lambda code: code, start="arca.train.fitting"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(loaded, root / name, edit(loaded[root / name]))
            return {recipe: module["code_digest"](RECIPES[recipe], [DINOV2], start=start) for recipe in FITS}

    return after


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("train/loop.py", FITS),
        ("train/model/layers.py", FITS),
        ("extract/text/vocabulary.py", FITS),
        ("train/made_phrases/wordings.py", FITS),
        ("train/model/arca/relations.py", {"default"}),
        ("train/model/arca/losses.py", {"default"}),
        ("train/model/plaed/gate.py", {"plaed", "plaed-paper"}),
        ("extract/experts/dinov2.py", {"plaed-paper"}),
        ("extract/experts/vision_transformer.py", {"plaed-paper"}),
        ("extract/runtime/framing.py", {"plaed-paper"}),
        ("extract/text/language_model.py", {"plaed-paper"}),
        ("extract/experts/clip.py", set()),
        ("extract/detectors/detr.py", set()),
        ("evaluate/scoring/metrics.py", set()),
    ],
)
def test_an_edit_counts_for_the_fits_that_run_it(digests, name, changed):
    before, after = digests(), digests(name, lambda code: code + b"\nEDITED = True\n")
    assert {recipe for recipe in FITS if before[recipe] != after[recipe]} == changed


def test_comments_docstrings_and_line_endings_do_not_count(digests):
    def edit(code):
        return code.replace(b"The training loop.", b"The loop.").replace(b"\n", b"\r\n") + b"# A comment.\n"

    assert digests("train/loop.py", edit) == digests()


def test_a_trial_depends_on_its_scoring_too(digests):
    start = "arca.evaluate.sweeps.trials"
    before, after = (
        digests(start=start),
        digests("evaluate/scoring/metrics.py", lambda code: code + b"EDITED = True", start),
    )
    assert not set(before.values()) & set(after.values())


def test_an_edit_to_an_extensions_helper_makes_another_run_and_another_trial(scene_cache, tmp_path):
    (extension := tmp_path / "mine.py").write_text(EXTENSION)
    helper, trials = tmp_path / "helpers_of_the_digest_test/__init__.py", set()
    helper.parent.mkdir()
    helper.with_name("losses.py").touch()
    options = {"settings": scenes.SMALL, "epochs": 1, "extension": extension}
    for code in ("WEIGHT = 1", "WEIGHT = 1  # as before"):
        helper.write_text(code)
        fit(scene_cache, out=tmp_path / "run", **options)
        trials.add(sweep(scene_cache, out=tmp_path / "sweep", workers=1, **options)["settings"][0]["trials"][0]["run"])
    extension.write_text(EXTENSION + "# A comment.")
    fit(scene_cache, out=tmp_path / "run", **options)
    extension.write_text(EXTENSION)
    helper.write_text("WEIGHT = 2")
    with pytest.raises(ArcaError, match="code_sha256"):
        fit(scene_cache, out=tmp_path / "run", **options)
    trials.add(sweep(scene_cache, out=tmp_path / "sweep", workers=1, **options)["settings"][0]["trials"][0]["run"])
    assert len(trials) == 2


def test_a_users_runner_is_not_taken_for_the_module_of_arca_with_the_same_path(tmp_path, monkeypatch):
    (runner := tmp_path / "digest_test_runners/train/loop.py").parent.mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(REGISTRY.families, "mine", Family("digest_test_runners.train.loop:Mine", ()))
    found = set()
    for code in ("SCALE = 1", "SCALE = 2"):
        runner.write_text(code)
        found.add(code_digest(RECIPES["plaed-paper"], [DINOV2.model_copy(update={"family": "mine"})]))
    assert len(found) == 2
