"""Several ranks, with gloo on this machine."""

import json
import sys

import numpy as np
import torch

import gradients
from arca.cache import Cache
from arca.evaluate import inspect, score_splits
from arca.train.runs import Run
from processes import ARCA, SHARD_EACH_PHOTO, finish, run, start, stopped_at, succeed, torchrun, wait_until_holding
from project import TINY_TUNING, features_of
from scenes import SMALL, SMALL_PLAED

SETTINGS = [f"--set={key}={value}" for key, value in SMALL.items()]
WITNESS = """
import sys
from arca.train import Extension

class Witness(Extension):
    def losses(self, encoding, batch):
        if not hasattr(self, "said"):
            self.said = print("trained here", file=sys.stderr)
        return {}
"""


def two_machines(*command, second=()):
    """`second` is added to the second machine's command."""
    *launch, no_python = torchrun(1)
    nodes = [start(*launch, "--nnodes=2", f"--node-rank={n}", no_python, *command, *second * n) for n in (0, 1)]
    return list(map(finish, nodes))


def test_an_extraction_resumes_with_other_ranks_and_holds_what_one_process_makes(project):
    for photo in range(6, 40):
        project.add_photo(photo)
    (project.photos / "7.png").write_bytes((project.photos / "7.png").read_bytes()[:100])
    command = project.command_line()
    (holding := project.root / "holding").mkdir()
    process = start(*torchrun(2), *stopped_at("expert-*", 4, holding, SHARD_EACH_PHOTO), *command)
    try:
        wait_until_holding(holding, process, count=2)  # each rank has stored three photos, and half of a fourth
    finally:
        process.kill()  # torchrun alone: its ranks end by themselves, or `finish` would wait for them
    finish(process)
    assert 3 <= inspect(project.cache, verify=True)["stored_photos"] <= 6  # rank 1's may not be in the manifest yet

    resumed = run(*torchrun(3), ARCA, *command)
    assert "39 photos: 6 cached, 33 to compute" in resumed.stderr
    assert "on rank 0 of 3" in resumed.stderr
    assert resumed.stderr.count("7.png: ") == 1
    assert resumed.returncode != 0
    assert inspect(project.cache, verify=True)["stored_photos"] == 39
    assert run(ARCA, *command, "--out", project.root / "alone").returncode == 1
    np.testing.assert_equal(features_of(project.cache), features_of(project.root / "alone"))
    assert Cache(project.cache).manifest.contents == Cache(project.root / "alone").manifest.contents


def test_two_ranks_have_the_gradients_of_one_process(scene_cache, grid_cache, project, monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")  # so that no bfloat16 blurs the comparison
    odd, one = [0, 1, 4, 9, 11, 20, 23, 31, 40], [3]
    tuning = {"cache": str(project.extract_grids()), "images": str(project.photos), "settings": TINY_TUNING}
    cases = [
        {"recipe": "default", "cache": str(scene_cache), "settings": SMALL | {"box_budget": 60}, "rows": odd},
        {"recipe": "default", "cache": str(scene_cache), "settings": SMALL, "rows": one},
        {"recipe": "paper", "cache": str(scene_cache), "settings": SMALL | {"made_phrases": 0}, "rows": odd},
        {"recipe": "plaed", "cache": str(grid_cache), "settings": SMALL_PLAED | {"state_dropout": 0}, "rows": odd},
        {"recipe": "plaed-paper", **tuning, "rows": [0, 1, 5]},
    ]
    succeed(*torchrun(2), sys.executable, gradients.__file__, json.dumps(cases), project.root)
    for rank in range(2):
        pairs = torch.load(project.root / f"{rank}.pt")
        assert len(pairs) == len(cases)
        for shared, alone in pairs:
            scale = max(each.abs().max().item() for each in alone.values())
            assert scale > 0
            torch.testing.assert_close(shared, alone, rtol=1e-3, atol=1e-5 * scale)


def test_a_fit_on_two_ranks_makes_one_run(scene_cache, tmp_path):
    result = succeed(*torchrun(2), ARCA, "fit", scene_cache, *SETTINGS, "--epochs=3", "--out", tmp_path)
    assert result.stdout == f"{tmp_path}\n"
    assert result.stderr.count("epoch 3/3") == result.stderr.count("2 ranks") == 1
    assert Run(tmp_path).metrics()[-1]["val_accuracy"] == score_splits(tmp_path)["splits"]["val"]["accuracy"]


def test_two_machines_share_one_study(scene_cache, tmp_path):
    command = [ARCA, "sweep", scene_cache, *SETTINGS, "--epochs=1", "--vary=learning_rate=1e-4..1e-2", "--trials=4"]
    (extension := tmp_path / "witness.py").write_text(WITNESS)
    first, second = two_machines(*command, "--extension", extension, "--json", "--out", tmp_path / "sweep")
    assert (first.returncode, second.returncode, second.stdout) == (0, 0, ""), first.stderr + second.stderr
    assert len(json.loads(first.stdout)["settings"]) == 4
    (journal,) = tmp_path.glob("sweep/trials/search-*.log")
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    assert sum("datetime_complete" in entry for entry in entries) == 4
    assert [each.stderr.count("trained here") for each in (first, second)] == [2, 2]


def test_a_mistake_on_one_machine_ends_the_other(scene_cache, tmp_path):
    first, second = two_machines(ARCA, "fit", scene_cache, "--out", tmp_path, second=["--set=widht=8"])
    assert "no setting 'widht'" in second.stderr
    assert "Rank 0 lost touch" in first.stderr
