"""The installed command in processes of its own, to be killed, capped or run on several ranks."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ARCA = str(Path(sys.executable).with_name("arca"))
# As the command, but storing its work at every chance, so that a short test passes through all states.
EAGER = [
    sys.executable,
    "-c",
    "import arca.extract.jobs.workers as w, arca.train.epochs as e, arca.pipeline as p;"
    "w.SHARD_PHOTOS = 1; e.CHECKPOINT_SECONDS = 0; p.main()",
]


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
