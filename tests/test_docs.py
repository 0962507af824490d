"""The docs' examples run, and their table of settings is complete."""

import json
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

from annotation_tools import correct_in_datumaro
from arca.extract import experts, extract_features
from arca.extract.presets import PRESETS, choose_preset
from arca.extract.sources import Family
from arca.train import fit
from arca.train.recipes import RECIPES, ArcaRecipe, PlaedRecipe, Recipe
from downloads import write_coco_photos, write_refer, write_referit
from project import TINY_TUNING
from scenes import SMALL, SMALL_PLAED

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    return blocks


def commands(page):
    lines = "".join(examples(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines]


def work_in(project, monkeypatch):
    tiny = {key: project.options()[key] for key in ("detector", "words", "size")}
    monkeypatch.setitem(PRESETS, "default", choose_preset("default", experts=[str(project.models["dinov2"])], **tiny))
    monkeypatch.setitem(RECIPES, "default", RECIPES["default"].changed({"epochs": 2}))
    project.annotations.rename(project.root / "annotations.jsonl")
    monkeypatch.chdir(project.root)


def test_the_commands_run(arca, project, monkeypatch):
    work_in(project, monkeypatch)
    Path("context.py").write_text(examples("sweeps.md", "python")[0])
    for command in [*commands("commands.md"), *commands("recipes.md"), *commands("sweeps.md")]:
        result = arca(*command)
        assert result.exit_code == 0, (command, result.stderr)


@pytest.mark.usefixtures("parser_model", "in_pytorch")
def test_from_the_downloads_to_the_papers_tables(arca, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_coco_photos(Path("data/train2014"), range(6))
    unc = {"train": [0, 1, 2], "val": [3], "testA": [4], "testB": [5]}
    for name in ("refcoco", "refcoco+"):
        write_refer(Path("data", name), {"unc": unc, "google": unc})
    write_refer(Path("data/refcocog"), {"google": {"train": [0, 1, 3], "val": [1, 2]}, "umd": unc})
    Path("data/yolov3_coco.pth").symlink_to(models["yolov3-refclip"])
    Path("data/glove.840B.300d.txt").write_text("left 1 2 4\ndog 3 1 0\ncup 0 5 1\n")
    for name, family in [("dinov2-base", "dinov2"), ("depth-anything", "depth_anything"), ("clip", "clip")]:
        monkeypatch.setitem(experts.REGISTRY.aliases, name, str(models[family]))
    monkeypatch.setitem(PRESETS, "paper", choose_preset("paper", size=160, expert_size=56))
    monkeypatch.setitem(RECIPES, "paper", RECIPES["paper"].changed(SMALL | {"epochs": 1}))

    results = [arca(*command) for command in commands("paper.md")]
    assert [result.stderr for result in results if result.exit_code] == []
    assert re.findall(r"(\w+) +refcoco\+ ", results[4].stdout) == ["val", "testA", "testB"]
    assert "trained on 1 of its 2 photos. The detector saw none" in results[-1].stdout

    table = (DOCS / "paper.md").read_text("utf-8").partition("## Tables 2 and 3")[2]
    rows = [found for line in table.splitlines() if (found := re.findall(r"`(\w+=\S+)`", line))]
    weights = {Path("runs/refcoco/weights.safetensors").read_bytes()}
    for number, settings in enumerate(rows):
        arca(*commands("paper.md")[1], "--out", number, *(f"--set={setting}" for setting in settings))
        weights.add(Path(str(number), "weights.safetensors").read_bytes())
    assert len(weights) == len(rows) + 1 == 10


@pytest.mark.usefixtures("in_pytorch")
@pytest.mark.parametrize("layout", ["own", "referit"])
def test_plaeds_commands_run(arca, project, monkeypatch, layout):
    tiny = {key: project.options()[key] for key in ("detector", "words", "size")}
    monkeypatch.setitem(PRESETS, "plaed", choose_preset("plaed", experts=[tiny["detector"]], **tiny))
    monkeypatch.setitem(RECIPES, "plaed", RECIPES["plaed"].changed(SMALL_PLAED | {"epochs": 1}))
    monkeypatch.setitem(RECIPES, "plaed-paper", RECIPES["plaed-paper"].changed(TINY_TUNING))
    work_in(project, monkeypatch)
    annotations = "annotations.jsonl" if layout == "own" else write_referit(Path("referit"), project.photos)
    more = [["report", "student", "tuned", "--images=photos", "--out=report.html"], ["score-splits", "tuned"]]
    for command in [*commands("plaed.md"), *more]:
        result = arca(*(annotations if word == "annotations.jsonl" else word for word in command))
        assert result.exit_code == 0, result.stderr
    assert "val" in result.stdout


def test_from_nothing_to_a_prediction(arca, project, monkeypatch):
    work_in(project, monkeypatch)
    for command in commands("start.md"):
        if "--val" in command:
            correct_in_datumaro(Path("predicted.zip"), Path("corrected.zip"), kept=["0.png"])
        result = arca(*command)
        assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)[0]["text"] == "the referee"


@pytest.mark.parametrize("page", ["python.md", "cache.md", "paper.md", "extending.md"])
def test_the_python_examples_run(project, monkeypatch, capsys, page):
    work_in(project, monkeypatch)
    extract_features("annotations.jsonl", images="photos", out="zarr-cache", store="zarr")
    fit(extract_features("annotations.jsonl", images="photos", out="cache"), out="run")
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    monkeypatch.setitem(experts.REGISTRY.families, "brightness", Family(""))  # so that it is removed again
    for block in examples(page, "python"):
        exec(block, vars(module))
        assert capsys.readouterr().out


def test_every_link_leads_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if section else [""]
            assert section in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page.name


def test_every_setting_is_explained():
    def explained(page):
        return re.findall(r"^\| `(\w+)` \|.*\|.*\|.*\|$", (DOCS / page).read_text("utf-8"), re.MULTILINE)

    def settings(kind):
        return [name for name in kind.model_fields if name not in ("model", "extension")]

    assert explained("recipes.md") == settings(ArcaRecipe)
    assert settings(Recipe) + explained("plaed.md") == settings(PlaedRecipe)
