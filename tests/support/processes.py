"""The installed command in processes of its own, to be killed, capped or run on several ranks."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import stopping

ARCA = str(Path(sys.executable).with_name("arca"))
# Constants with which a command stores its work at every chance, so that a short test has some to resume from.
SHARD_EACH_PHOTO = {"arca.extract.jobs.workers.SHARD_PHOTOS": 1}
CHECKPOINT_EACH_EPOCH = {"arca.train.epochs.CHECKPOINT_SECONDS": 0}


def stopped_at(point, count, how, constants=None):
    """Stands in for `ARCA`, and stops the `count`-th time that it reaches `point`, as stopping.py describes.

    `how` is a signal, or a folder in which the process says that it is holding.
    """
    plan = {"point": point, "count": count, "how": how, "constants": constants or {}}
    return [sys.executable, stopping.__file__, json.dumps(plan, default=str)]


def wait_until_holding(folder, process, count=1):
    wait_until(lambda: len(list(folder.iterdir())) == count, process)


def start(*command, **options):
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, command)), env=environment | {"TQDM_DISABLE": "1"}, **pipes, **options)


def finish(process):
    stdout, stderr = process.communicate(timeout=240)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*command, **options):
    return finish(start(*command, **options))


def succeed(*command):
    result = run(*command)
    assert result.returncode == 0, result.stderr
    return result


def torchrun(ranks):
    address = "--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address, "--no-python"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)
