"""The commands, as a user types them."""

import json
import shutil
import subprocess
import sys

import pytest

LIST_MODULES = """
import sys
from arca.pipeline import main
for line in sys.argv[1:]:
    main(line.split("\\n"), standalone_mode=False)
print(*sys.modules)
"""


def modules_loaded_by(*commands):
    lines = ["\n".join(map(str, command)) for command in commands]
    done = subprocess.run([sys.executable, "-c", LIST_MODULES, *lines], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_from_photos_to_labels(arca, project):
    run, labels = project.root / "run", project.root / "labels.jsonl"
    project.rows[-1]["dataset"] = "[red]:cat:"
    assert arca(*project.command_line()).stdout == f"{project.cache}\n"
    shutil.rmtree(project.photos)

    fitted = arca("fit", project.cache, "--out", run, "--set", "prototypes=7", "--epochs", 2, "--seed", 5)
    assert fitted.stdout == f"{run}\n"
    assert "epoch 2/2  loss" in fitted.stderr

    val = json.loads(arca("score-splits", run, "--json").stdout)["splits"]["val"]
    assert val.keys() >= {"expressions", "accuracy", "recall_at_k", "by_dataset"}
    assert val["expressions"] == 4
    assert "[red]:cat:" in arca("score-splits", run, project.cache, "--split", "val").stdout

    arca("label", run, "--out", labels)
    for path, boxes in [(project.cache, 4), (project.annotations, 4), (labels, 0)]:
        counts = json.loads(arca("inspect", path, "--json", "--verify").stdout)["splits"]["val"]
        assert (counts["expressions"], counts["photos"], counts["boxes"]) == (4, 2, boxes)
    about_run = json.loads(arca("inspect", run, "--json", "--verify").stdout)
    assert about_run["recipe"].items() >= {"prototypes": 7, "epochs": 2, "seed": 5}.items()
    assert f"{about_run['parameters']:,}" in arca("inspect", run).stdout
    assert "recall@K" in arca("inspect", project.cache).stdout


def test_verify_names_a_damaged_shard(arca, scene_cache, tmp_path):
    shard = next(shutil.copytree(scene_cache, tmp_path / "cache").glob("shards/expert-*"))
    shard.write_bytes(shard.read_bytes()[:-1])
    for command in [("inspect", "--verify"), ("fit", "--out", tmp_path / "run")]:
        result = arca(*command, tmp_path / "cache")
        assert (result.exit_code, shard.name in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nowhere --out run", "nowhere is not a cache: it does not exist"),
        ("fit {cache} --out run --set protoypes=3", "no setting 'protoypes'"),
        ("fit {cache} --out run --set prototypes=1000000000000000", "Out of memory"),
        ("fit {cache} --out run --recipe best", "no recipe 'best'"),
        ("fit {cache} --out {run}/run.json/inside", "run.json"),
        ("score-splits {cache}", "is not a run: it has no run.json"),
        ("label {run} --out labels.jsonl --split tset", "no split 'tset'"),
        ("inspect .", "no cache, run or annotation file"),
    ],
)
def test_a_mistake_gets_a_short_message(arca, scene_cache, scene_run, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    result = arca(*(word.format(cache=scene_cache, run=scene_run) for word in command.split()))
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_help_loads_nothing_heavy():
    assert not modules_loaded_by(["--help"]) & {"numpy", "pydantic", "torch"}


def test_an_extraction_with_nothing_to_do_loads_no_model(project):
    project.extract()
    assert not modules_loaded_by(project.command_line()) & {"torch", "transformers", "tokenizers", "huggingface_hub"}


def test_looking_into_a_cache_or_an_annotation_file_loads_no_torch(project):
    assert "torch" not in modules_loaded_by(["inspect", project.extract()], ["inspect", project.annotations])


def test_phase_two_needs_no_model_library(scene_cache, grid_cache, tmp_path):
    run = tmp_path / "run"
    commands = (
        ["fit", grid_cache, "--out", tmp_path / "plaed", "--recipe=plaed", "--epochs", 1],
        ["score-splits", tmp_path / "plaed"],
        ["fit", scene_cache, "--out", run, "--epochs", 1],
        ["score-splits", run],
        ["label", run, "--out", run / "l"],
    )
    unwanted = {"transformers", "timm", "spacy", "torchvision", "huggingface_hub", "tokenizers", "zarr", "skimage"}
    assert not modules_loaded_by(*commands) & {*unwanted, "torch._dynamo"}
