"""Kills extract-features, fit and sweep at random moments, reruns them, and compares with unbroken runs."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from arca.cache import Cache
from arca.cache.files import digest
from commands import ARCA
from data import extract, parser

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# The command itself writes twice a minute. This one writes at every chance, so that kills land in writes too.
EAGER = "import arca.extract.jobs.workers as w, arca.train.epochs as e, arca.pipeline as p; "
EAGER += "w.SHARD_PHOTOS = 1; e.CHECKPOINT_SECONDS = 0; p.main()"


def cache_content(out):
    cache = Cache(out)
    arrays = [*vars(cache.anchors(cache.photos.ids)).values()][1:]
    arrays += [cache.expert_features(expert, cache.photos.ids) for expert in cache.settings.experts]
    return digest(np.asarray(array).tobytes() for array in arrays), cache.manifest.contents


def all_weights(out):
    return {path.relative_to(out): digest([path.read_bytes()]) for path in out.rglob("weights.safetensors")}


def attempt(command, seconds=None, number=None):
    """Whether it ran to its end. Ctrl-C reaches the whole process group, as from a terminal."""
    process = subprocess.Popen(
        map(str, command),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        messages = process.communicate(timeout=seconds)[1]
    except subprocess.TimeoutExpired:
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        process.communicate(timeout=60)
        return False
    assert process.returncode == 0, messages.decode()[-2000:]
    return True


def trial(arguments, content, kills, chance):
    with tempfile.TemporaryDirectory() as scratch:
        out, started, counts = Path(scratch, "out"), time.perf_counter(), Counter()
        attempt([ARCA, *arguments, "--out", out])
        seconds, expected = time.perf_counter() - started, content(out)
        while kills:
            shutil.rmtree(out)
            finished = False
            while not finished:
                program, number = chance.choice([[ARCA], [sys.executable, "-c", EAGER]]), SIGNALS[kills % len(SIGNALS)]
                after = chance.uniform(0, 0.8 * seconds) if kills else None
                if not (finished := attempt([*program, *arguments, "--out", out], after, number)):
                    counts[number.name], kills = counts[number.name] + 1, kills - 1
            counts["same" if content(out) == expected else "DIFFERENT"] += 1
    return counts


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--kills", type=int, default=18, help="of each command")
    options, chance = arguments.parse_args(), random.Random(0)
    extract(options)
    small = [options.cache, "--set=train_share=0.1", "--set=dropout=0.1"]
    commands = {
        "extract-features": ([options.annotations, "--images", options.images, "--limit=96"], cache_content),
        "fit": ([*small, "--epochs=12"], all_weights),
        "sweep": ([*small, "--epochs=5", "--vary=prototypes=10,20", "--seeds=2"], all_weights),
    }
    for name, (rest, content) in commands.items():
        counts = trial([name, *rest, "--device", options.device], content, options.kills, chance)
        print(json.dumps({name: counts}), flush=True)
