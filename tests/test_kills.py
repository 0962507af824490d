"""Commands that are killed in the middle finish when they are run again, as if nothing had happened."""

import signal

import numpy as np
import pytest

from arca.cache import Cache
from arca.evaluate import inspect
from arca.train.runs import Run
from processes import ARCA, EAGER, finish, start, succeed, wait_until
from project import features_of
from scenes import SMALL

SETTINGS = [f"--set={key}={value}" for key, value in SMALL.items()]


def kill(command, number, when):
    process = start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    wait_until(when, process)
    process.send_signal(number)
    result = finish(process)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("store", "number"), [("hdf5", signal.SIGKILL), ("zarr", signal.SIGTERM)])
def test_extraction(arca, project, store, number):
    for photo in range(6, 80):
        project.add_photo(photo)
    command = [*project.command_line(), "--store", store]
    kill([*EAGER, *command], number, lambda: len(list(project.cache.glob("shards/anchors-*"))) > 3)
    kept = inspect(project.cache, verify=True)["stored_photos"]
    assert 2 < kept < 80
    assert f"{kept} cached, {80 - kept} to compute" in arca(*command).stderr
    np.testing.assert_equal(features_of(project.cache), features_of(project.extract(out=project.root / "unbroken")))
    assert len(list((project.cache / "shards").iterdir())) == len(Cache(project.cache).manifest.shards())


def test_a_fit_that_is_killed_in_three_ways(arca, scene_cache, tmp_path):
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    command = ["fit", scene_cache, *SETTINGS, "--set=dropout=0.1", "--epochs=60", "--out"]

    def epochs():
        return len(Run(broken).metrics()) if (broken / "metrics.jsonl").exists() else 0

    for number, after, program in [
        (signal.SIGINT, 5, [ARCA]),
        (signal.SIGTERM, 15, [ARCA]),
        (signal.SIGKILL, 25, EAGER),
    ]:
        kill([*program, *command, broken], number, lambda after=after: epochs() >= after)
        assert len(Run(broken).checkpoint()[1]) >= epochs() - 1
    for out in (broken, unbroken):
        succeed(ARCA, *command, out)
    assert (broken / "weights.safetensors").read_bytes() == (unbroken / "weights.safetensors").read_bytes()
    assert [each["epoch"] for each in Run(broken).metrics()] == list(range(1, 61))


def test_a_search(arca, scene_cache, tmp_path):
    command = ["sweep", scene_cache, *SETTINGS, "--epochs=10", "--vary=learning_rate=1e-4..1e-2", "--trials=4"]
    command += ["--workers=1", "--out", tmp_path]
    kill([ARCA, *command], signal.SIGKILL, lambda: len(list(tmp_path.glob("trials/*/metrics.jsonl"))) > 1)
    done = {path: path.read_bytes() for path in tmp_path.glob("trials/*/trial.json")}
    assert 0 < len(done) < 4
    assert arca(*command).exit_code == 0
    assert {path: path.read_bytes() for path in done} == done
    assert len(list(tmp_path.glob("trials/*/run.json"))) == 4


def test_a_live_writer_blocks_a_second_and_a_dead_one_does_not(arca, scene_cache, tmp_path):
    command = ["fit", scene_cache, *SETTINGS, "--out", tmp_path, "--epochs=50"]
    process = start(ARCA, *command)
    wait_until((tmp_path / "metrics.jsonl").exists, process)
    process.send_signal(signal.SIGSTOP)
    assert "Another process is writing" in arca(*command).stderr
    process.kill()
    finish(process)
    assert arca(*command).exit_code == 0
