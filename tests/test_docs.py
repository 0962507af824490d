"""The docs' examples run and print what the docs show, and their tables of files and settings are complete."""

import json
import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

from annotation_tools import correct_in_datumaro
from arca.extract import experts, extract_features, segmenter
from arca.extract.presets import PRESETS, choose_preset
from arca.extract.sources import Family
from arca.train import fit
from arca.train.recipes import RECIPES, ArcaRecipe, PlaedRecipe, Recipe
from documented import DOCS, ROOT, assert_same_shape, examples, first_column, text_of
from downloads import write_coco_photos, write_refer, write_referit
from matches import match_by_length
from own_objects import Thing, write_voc
from project import TINY_TUNING, noise_photo
from scenes import SMALL, SMALL_PLAED

COMMAND_PAGES = ["commands.md", "made-phrases.md", "sweeps.md", "labelling.md", "masks.md"]
PYTHON_PAGES = ["python.md", "cache.md", "paper.md", "extending.md", "labelling.md", "masks.md"]


def commands(page):
    return [example.arguments for example in examples(page, "sh")]


def work_in(project, monkeypatch):
    tiny = {key: project.options()[key] for key in ("detector", "words", "size")}
    monkeypatch.setitem(PRESETS, "default", choose_preset("default", experts=[str(project.models["dinov2"])], **tiny))
    monkeypatch.setitem(RECIPES, "default", RECIPES["default"].changed({"epochs": 2}))
    monkeypatch.setitem(segmenter.REGISTRY.aliases, segmenter.DEFAULT_SEGMENTER, str(project.models["sam2"]))
    project.annotations.rename(project.root / "annotations.jsonl")
    monkeypatch.chdir(project.root)


def test_the_commands_run_and_print_what_is_shown(arca, project, monkeypatch):
    for photo in range(6, 14):  # an interval needs ten val photos
        project.add_photo(photo, "val")
    for row in project.rows:
        row |= {"dataset": "demo", "segmentation": [[5, 6, 45, 6, 45, 36]]}
    project.rows[0]["text"] = "the man in the middle"  # so that the tiny model knows the example's words
    work_in(project, monkeypatch)
    match_by_length(monkeypatch)  # so that the example has its one match, whatever the tiny model has learned
    Path("context.py").write_text(examples("sweeps.md", "python")[0].code)
    for example in (each for page in COMMAND_PAGES for each in examples(page, "sh")):
        result = arca(*example.arguments)
        assert result.exit_code == 0, (example.code, result.stderr)
        if example.output:
            assert_same_shape(result.stdout, example.output)
        if "--all-splits" in example.arguments:
            written = {re.sub(r"plot-\w+", "plot-KEY", path.name) for path in Path("sweep").glob("[!.]*")}
            assert written == {name.rstrip("/") for name in first_column("sweeps.md", "File")}
    written = {path.name for path in Path("run").glob("[!.]*")}
    assert written == first_column("commands.md", "File in the run folder") - {"checkpoint.safetensors"}


def test_the_readmes_commands_run(arca, project, monkeypatch):
    work_in(project, monkeypatch)
    noise_photo(0).save("photo.jpg")
    for example in examples(ROOT / "README.md", "sh"):
        if example.code.startswith("arca "):
            assert arca(*example.arguments).exit_code == 0, example.code
    assert Path("found.jpg").is_file()


def test_no_output_is_shown_that_no_test_compares():
    compared = [(page, "sh") for page in COMMAND_PAGES] + [(page, "python") for page in PYTHON_PAGES]
    shown = sum(len(re.findall(r"```\w+ output", text_of(page))) for page in [ROOT / "README.md", *DOCS.glob("*.md")])
    assert shown == sum(bool(example.output) for each in compared for example in examples(*each)) > 0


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

    table = text_of("paper.md").partition("## Tables 2 and 3")[2]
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


def test_from_examples_to_labels(arca, project, monkeypatch):
    work_in(project, monkeypatch)
    monkeypatch.setitem(experts.REGISTRY.aliases, "dinov2-small", str(project.models["dinov2"]))
    things = [
        Thing(f"{photo}.png", name, (x, 10, 30, 30)) for photo in (1, 3) for name, x in [("nut", 5), ("bolt", 50)]
    ]
    write_voc(Path("export"), things, size=(96, 64))
    shutil.make_archive("examples", "zip", "export")
    for command in commands("own-objects.md"):
        result = arca(*command)
        assert result.exit_code == 0, result.stderr
    assert "the leftmost bolt" in Path("labels/data.yaml").read_text()


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_the_python_examples_run(project, monkeypatch, capsys, page):
    work_in(project, monkeypatch)
    extract_features("annotations.jsonl", images="photos", out="zarr-cache", store="zarr")
    fit(extract_features("annotations.jsonl", images="photos", out="cache"), out="run")
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    monkeypatch.setitem(experts.REGISTRY.families, "brightness", Family(""))  # so that it is removed again
    monkeypatch.setitem(experts.REGISTRY.families, "crop-colour", Family(""))
    for example in examples(page, "python"):
        exec(example.code, vars(module))
        assert (printed := capsys.readouterr().out)
        if example.output:
            assert printed == example.output.text


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if section else [""]
            assert section in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page.name


def test_every_setting_is_explained():
    def explained(page):
        return re.findall(r"^\| `(\w+)` \|.*\|.*\|.*\|$", text_of(page), re.MULTILINE)

    def settings(kind):
        return [name for name in kind.model_fields if name not in ("model", "extension")]

    assert explained("recipes.md") == settings(ArcaRecipe)
    assert settings(Recipe) + explained("plaed.md") == settings(PlaedRecipe)
