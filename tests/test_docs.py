"""The docs' examples run, and their table of settings is complete."""

import re
import shlex
from pathlib import Path

from arca.extract.presets import PRESETS, choose_preset
from arca.train.recipes import Recipe

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    return blocks


def work_in(project, monkeypatch):
    tiny = {key: project.options()[key] for key in ("detector", "words", "size")}
    monkeypatch.setitem(PRESETS, "default", choose_preset("default", experts=[str(project.models["dinov2"])], **tiny))
    project.annotations.rename(project.root / "annotations.jsonl")
    monkeypatch.chdir(project.root)


def test_the_commands_run(arca, project, monkeypatch):
    work_in(project, monkeypatch)
    for block in examples("commands.md", "sh"):
        result = arca(*shlex.split(block)[1:])
        assert result.exit_code == 0, result.stderr


def test_the_python_examples_run(project, monkeypatch, capsys):
    work_in(project, monkeypatch)
    for block in [*examples("commands.md", "python"), *examples("cache.md", "python")]:
        exec(block, {})
        assert capsys.readouterr().out


def test_every_setting_is_explained():
    explained = re.findall(r"^\| `(\w+)` \|.*\|.*\|.*\|$", (DOCS / "recipes.md").read_text("utf-8"), re.MULTILINE)
    assert explained == list(Recipe.model_fields)
