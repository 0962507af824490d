"""Running the installed `arca` command as a user would, with a clock and a memory gauge."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ARCA = Path(sys.executable).with_name("arca")
WARM_UP_SECONDS = 10


class Finished(NamedTuple):
    stdout: str
    log: list[tuple[float, str]]  # each line of stderr, with the second at which it came
    seconds: float
    peak_gb: float

    def json(self):
        return json.loads(self.stdout)


def run(*command) -> Finished:
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as stdout:
        process = subprocess.Popen(map(str, command), stdout=stdout, stderr=subprocess.PIPE, text=True)
        log = [(time.perf_counter() - started, line.rstrip()) for line in process.stderr]
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("\n".join(line for _, line in log[-20:]))
        stdout.seek(0)
        return Finished(stdout.read(), log, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9)


def arca(*arguments) -> Finished:
    return run(ARCA, *arguments)


def without_phrases(cache, images, work):
    """Make a cache of another's train photos alone, in the folder `work`."""
    photos, bare = work / "train-photos", work / "bare-cache"
    if not bare.exists():
        for name in cache.photos_of(cache.select(["train"]))[0].names.tolist():
            (photos / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(images / name, photos / name)
        # A copy without its expressions spares computing the features again.
        cache.manifest.model_copy(update={"contents": None}).write(shutil.copytree(cache.path, bare))
    arca("extract-features", "--images", photos, "--out", bare)
    return bare


def first_steps(cache, seconds, *flags, **process_options):
    """Of a fit that is too long to wait for, read from its bar. Without `seconds`, the epoch runs to its end."""
    with tempfile.TemporaryDirectory() as out:
        command, started = [ARCA, "fit", cache, "--out", out, "--epochs=1", *flags], time.perf_counter()
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **process_options)
        progress, line = [], ""
        for line in process.stderr:
            if found := re.match(r"epoch.*\| (\d+)/", line):
                progress.append((time.perf_counter() - started, int(found[1])))
                if seconds and progress[-1][0] - progress[0][0] > seconds + WARM_UP_SECONDS:
                    break
        else:
            assert (Path(out) / "weights.safetensors").exists(), line
        process.kill()
        peak_gb = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e9
    start_up, (end, after) = progress[0][0], progress[-1]
    start, before = next(each for each in progress if each[0] > start_up + WARM_UP_SECONDS)
    figures = {"phrases_per_second": (after - before) / (end - start), "start_up": start_up, "peak_gb": peak_gb}
    return {name: round(value, 2) for name, value in figures.items()} | {"phrases": after}
