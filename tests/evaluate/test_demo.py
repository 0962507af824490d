import json

import pytest

from arca.cache import ArcaError
from arca.evaluate import demo
from project import snapshot


@pytest.fixture(autouse=True)
def _few_photos(monkeypatch):
    monkeypatch.setattr(demo, "PHOTOS", {"train": 6, "val": 3})


@pytest.mark.usefixtures("in_pytorch")
def test_the_demo_runs_and_prints_its_commands(arca, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = arca("demo", "--out", "my demo")
    commands = [line for line in result.stdout.splitlines() if line.startswith("$ arca ")]
    assert result.exit_code == 0
    assert [command.split()[2] for command in commands] == [
        "extract-features",
        "fit",
        "score-splits",
        "predict",
        "report",
    ]
    assert (tmp_path / "my demo/prediction.jpg").exists()
    assert (tmp_path / "my demo/report.html").exists()
    assert commands[0].endswith("--images 'my demo/photos' --out 'my demo/cache'")
    assert "only shows that things work" in result.stdout
    assert json.loads(arca("inspect", "my demo/cache", "--json").stdout)["splits"]["val"]["recall_at_k"] >= 80


def test_train_rows_have_no_box(tmp_path):
    rows = map(json.loads, demo.compose_data(tmp_path)[0].read_text().splitlines())
    assert {(row["split"], "bbox" in row) for row in rows} == {("train", False), ("val", True)}


def test_the_demo_replaces_nothing(tmp_path):
    annotations, photos = demo.compose_data(tmp_path)
    annotations.write_text("edited")
    before = snapshot(tmp_path)
    demo.compose_data(tmp_path)
    with pytest.raises(ArcaError, match="is not a demo folder"):
        demo.compose_data(photos)
    assert snapshot(tmp_path) == before
