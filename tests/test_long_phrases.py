"""Only the papers' presets, and the caches and runs of format 1 and 2, cut a phrase. Every command then says so."""

import pytest

from arca.cache import ArcaError, Cache
from arca.evaluate import Grounder, label
from arca.extract.annotations import read_annotations
from arca.extract.presets import PRESETS
from arca.extract.text import tokens
from arca.train import fit

REQUEST = "could you please be so kind as to find for me in this very nice photo the dog on the "


def test_the_whole_phrase_is_read(arca, project):
    project.rows[0]["text"] = project.rows[-1]["text"] = REQUEST + "left"
    assert "cut" not in arca(*project.command_line()).stderr
    cache = Cache(project.cache)
    assert cache.words.words[cache.expressions.tokens[0]].tolist() == [*REQUEST.split(), "left"]
    grounder = Grounder(fit(project.cache, out=project.root / "run", epochs=1))
    left, right = grounder(project.photos / "0.png", [REQUEST + "left", REQUEST + "right"])
    assert left.score != right.score
    assert {name: each.max_words for name, each in PRESETS.items() if each.max_words} == {"paper": 15, "plaed": 20}


def test_where_phrases_are_cut_every_command_says_so(arca, project):
    project.rows[0]["text"] = project.rows[-1]["text"] = REQUEST + "left"
    cache, run, root = project.extract(max_words=15), project.root / "run", project.root
    for command in [
        project.command_line(),
        ["inspect", cache],
        ["fit", cache, "--out", run, "--epochs=1"],
        ["sweep", cache, "--out", root / "sweep", "--epochs=1", "--workers=1"],
        ["score-splits", run],
        ["label", run, "--out", root / "cut.jsonl"],
        ["report", run, "--images", project.photos, "--out", root / "report.html"],
    ]:
        assert "reads only their first 15 words" in arca(*command).stderr, command
    assert (
        "ignores: photo the dog on the left" in arca("predict", run, project.photos / "0.png", REQUEST + "left").stderr
    )

    # The cache can lift its limit. Its runs keep theirs, and so their answers.
    assert "6 cached, 0 to compute" in arca(*project.command_line(), "--max-words=0").stderr
    assert Cache(cache).expressions.tokens.shape[1] == 21
    then, now = read_annotations([root / "cut.jsonl"]), read_annotations([label(run, out=root / "whole.jsonl")])
    assert [(row.bbox, row.score) for row in now] == [(row.bbox, row.score) for row in then]
    assert "reads only their first 15 words" in arca("score-splits", run).stderr


def test_a_phrase_that_would_swell_the_table_is_named(monkeypatch):
    monkeypatch.setattr(tokens, "MOST_TOKENS", 100)
    with pytest.raises(ArcaError, match="a phrase of 20 words, which begins 'could you"):
        tokens.tokenize(["dog"] * 5 + [REQUEST], 0)
