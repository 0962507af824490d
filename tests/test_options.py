"""No command ignores an option, and none hands users' text to the terminal as commands."""

import json

import pytest

from arca.cache import ArcaError
from arca.evaluate import label
from arca.train import fit

ESCAPE = "\x1b[2J\x07\x9b\u202e"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("label RUN --images . --out l.jsonl", "--images would be ignored"),
        ("score-splits RUN --images .", "--images would be ignored"),
        ("score-splits RUN --extension mine.py", "Leave out --extension"),
        ("score-splits labels.jsonl CACHE --images .", "Leave out --images"),
        ("score-splits labels.jsonl CACHE --device cuda", "Leave out --device"),
        ("sweep CACHE --out sweep --images .", "--images goes with"),
        ("fit CACHE --out run --config a.toml --config b.toml", "--config takes one file"),
    ],
)
def test_an_option_without_effect_is_refused(arca, scene_run, scene_cache, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    label(scene_run, out="labels.jsonl")
    result = arca(*({"RUN": scene_run, "CACHE": scene_cache}.get(word, word) for word in command.split()))
    assert result.exit_code
    assert message in result.stderr


@pytest.mark.parametrize(("flag", "value"), [("expert_size", 224), ("quantisation", "int8")])
def test_so_is_one_that_no_model_would_heed(project, flag, value):
    with pytest.raises(ArcaError, match=r"No \w+ here is one of those"):
        project.extract(detector=str(project.models["owlv2"]), experts=[], **{flag: value})


def test_one_that_is_overruled_is_named(arca, scene_cache, tmp_path):
    said = arca("fit", scene_cache, "--out", tmp_path, "--epochs=5", "--epochs=1", "--set=epochs=3").stderr
    assert "--epochs was given 2 times" in said
    assert "epochs was given twice, and 1 counts" in said


def test_escapes_are_spelt_out(arca, project):
    for row in project.rows[8:]:
        row |= {"split": f"val{ESCAPE}", "dataset": ESCAPE + "d", "text": f"dog {ESCAPE}", f"key{ESCAPE}": 1}
    outputs = [arca(*project.command_line()), arca("inspect", project.annotations), arca("inspect", project.cache)]
    run = fit(project.cache, out=project.root / "run", epochs=1)
    outputs += [
        arca("score-splits", run),
        arca("score-splits", run, "--split=none"),
        arca("score-splits", run, "--json"),
    ]
    outputs += [arca("predict", run, project.photos / "0.png", f"dog{ESCAPE}")]
    project.annotations.write_text(json.dumps({"image": f"{ESCAPE}.png", "text": "dog"}))
    outputs += [arca("extract-features", project.annotations, "--images", project.photos, "--out", project.cache)]
    for result in outputs:
        assert "\\x" in result.output or "\\u001b" in result.output
        assert not set(result.output) & set(ESCAPE) - set("[2J")
