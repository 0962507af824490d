"""Commands that are killed in the middle finish when they are run again, as if nothing had happened."""

import math
import signal

import numpy as np
import pytest

from arca.cache import Cache
from arca.evaluate import inspect
from arca.train.runs import Run
from processes import (
    ARCA,
    CHECKPOINT_EACH_EPOCH,
    SHARD_EACH_PHOTO,
    finish,
    run,
    start,
    stopped_at,
    succeed,
    wait_until_holding,
)
from project import features_of
from scenes import SMALL
from stopping import STEP

SETTINGS = [f"--set={key}={value}" for key, value in SMALL.items()]
EXIT_STATUS = {signal.SIGINT: 1, signal.SIGTERM: 128 + signal.SIGTERM, signal.SIGKILL: -signal.SIGKILL}


def kill(command, number, point, count, constants=None):
    result = run(*stopped_at(point, count, number, constants), *command)
    assert result.returncode == EXIT_STATUS[number], result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("store", "number"), [("hdf5", signal.SIGKILL), ("zarr", signal.SIGTERM)])
def test_extraction(arca, project, store, number):
    for photo in range(6, 20):
        project.add_photo(photo)
    command = [*project.command_line(), "--store", store]
    # The fourth photo's anchors are then whole but not in the manifest, and its expert's shard is not yet in place.
    kill(command, number, "expert-*", 4, SHARD_EACH_PHOTO)
    assert len(list(project.cache.glob("shards/anchors-*"))) == 4
    assert len(list(project.cache.glob("shards/*.partial"))) == (number == signal.SIGKILL)
    kept = 3 if number == signal.SIGKILL else 4  # SIGTERM lets the write finish
    assert inspect(project.cache, verify=True)["stored_photos"] == kept
    assert f"{kept} cached, {20 - kept} to compute" in arca(*command).stderr
    np.testing.assert_equal(features_of(project.cache), features_of(project.extract(out=project.root / "unbroken")))
    assert len(list((project.cache / "shards").iterdir())) == len(Cache(project.cache).manifest.shards())


def test_a_fit_that_is_killed_in_three_ways(scene_cache, tmp_path):
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    command = ["fit", scene_cache, *SETTINGS, "--set=dropout=0.1", "--epochs=12", "--out"]
    assert succeed(ARCA, *command, unbroken).stderr.splitlines()[-1].startswith("epoch 12/12")  # and no report of leaks
    record = Run(unbroken).record
    steps_per_epoch = math.ceil(record.expressions / record.recipe.batch_size)
    assert steps_per_epoch > 1

    def epochs_reported_and_saved():
        return len(Run(broken).metrics()), len(Run(broken).checkpoint()[1])

    kill([*command, broken], signal.SIGINT, STEP, 3 * steps_per_epoch + 1)  # one step into epoch 4
    assert epochs_reported_and_saved() == (3, 3)
    kill([*command, broken], signal.SIGTERM, "metrics.jsonl", 3)  # while it reports epoch 6
    assert epochs_reported_and_saved() == (5, 6)
    kill([*command, broken], signal.SIGKILL, "checkpoint.safetensors", 3, CHECKPOINT_EACH_EPOCH)  # while it saves 9
    assert epochs_reported_and_saved() == (9, 8)

    assert "Resuming after epoch 8." in succeed(ARCA, *command, broken).stderr
    assert (broken / "weights.safetensors").read_bytes() == (unbroken / "weights.safetensors").read_bytes()
    assert [each["epoch"] for each in Run(broken).metrics()] == list(range(1, 13))


def test_a_search(arca, scene_cache, tmp_path):
    command = ["sweep", scene_cache, *SETTINGS, "--epochs=4", "--vary=learning_rate=1e-4..1e-2", "--trials=4"]
    command += ["--workers=1", "--out", tmp_path]
    kill(command, signal.SIGKILL, "metrics.jsonl", 6)  # after the second trial's second epoch
    done = {path: path.read_bytes() for path in tmp_path.glob("trials/*/trial.json")}
    assert (len(done), len(list(tmp_path.glob("trials/*/metrics.jsonl")))) == (1, 2)
    assert arca(*command).exit_code == 0
    assert {path: path.read_bytes() for path in done} == done
    assert len(list(tmp_path.glob("trials/*/run.json"))) == 4


def test_a_live_writer_blocks_a_second_and_a_dead_one_does_not(arca, scene_cache, tmp_path):
    command = ["fit", scene_cache, *SETTINGS, "--out", tmp_path / "run", "--epochs=3"]
    (holding := tmp_path / "holding").mkdir()
    process = start(*stopped_at("metrics.jsonl", 2, holding), *command)
    try:
        wait_until_holding(holding, process)
        assert "Another process is writing" in arca(*command).stderr
    finally:
        process.kill()
        finish(process)
    assert arca(*command).exit_code == 0
