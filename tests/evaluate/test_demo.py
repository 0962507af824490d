import json

import pytest

from arca.cache import ArcaError
from arca.evaluate import demo
from project import snapshot


def test_the_demo_runs_and_prints_the_three_commands(arca, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "PHOTOS", {"train": 6, "val": 3})
    monkeypatch.chdir(tmp_path)
    result = arca("demo", "--out", "my demo")
    commands = [line for line in result.stdout.splitlines() if line.startswith("$ arca ")]
    assert result.exit_code == 0
    assert [command.split()[2] for command in commands] == ["extract-features", "fit", "score-splits"]
    assert commands[0].endswith("--images 'my demo/photos' --out 'my demo/cache'")
    assert "only shows that things work" in result.stdout
    assert json.loads(arca("inspect", "my demo/cache", "--json").stdout)["splits"]["val"]["recall_at_k"] >= 80


def test_the_data_is_the_same_each_time_and_replaces_nothing_else(tmp_path):
    annotations, photos = demo.compose_data(tmp_path)
    first = snapshot(tmp_path)
    demo.compose_data(tmp_path)
    assert snapshot(tmp_path) == first
    assert all(
        ("bbox" in row) == (row["split"] == "val") for row in map(json.loads, annotations.read_text().splitlines())
    )
    with pytest.raises(ArcaError, match="is not a demo folder"):
        demo.compose_data(photos)
