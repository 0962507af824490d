"""The `arca` command, stopped at a known point of its work. `processes.stopped_at` builds the command line.

A point is the n-th time that a file whose name fits a pattern is about to be renamed into place, or the end of the
optimiser's n-th step. There the process sends itself a signal, or holds still for a test to act.
"""

import itertools
import json
import os
import signal
import sys
import time
from fnmatch import fnmatch
from pathlib import Path
from unittest.mock import patch

STEP = "the optimiser's step"
HOLD_SECONDS = 300  # longer than a test waits, so that only a process that a failed test left behind gets that far


def stop(how):
    """Raise the signal with this number, or else note in this folder that the process is holding, and hold."""
    if isinstance(how, int):
        signal.raise_signal(how)
    else:
        Path(how, str(os.getpid())).touch()
        time.sleep(HOLD_SECONDS)
        os._exit(1)


def before_renaming(pattern, action):
    replace = os.replace

    def watched(source, target, **options):
        if fnmatch(Path(target).name, pattern):
            action()
        return replace(source, target, **options)

    os.replace = watched


def after_each_step(action):
    from arca.train.optimizer import AdamW

    step = AdamW.step

    def watched(*arguments):
        step(*arguments)
        action()

    AdamW.step = watched


def run_command(arguments, point, count, how, constants):
    from arca.pipeline import main

    arrivals = itertools.count(1)

    def arrive():
        if next(arrivals) == count:
            stop(how)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background inherits it as ignored
    for name, value in constants.items():
        patch(name, value).start()
    if point == STEP:
        after_each_step(arrive)
    else:
        before_renaming(point, arrive)
    main(arguments)


if __name__ == "__main__":
    run_command(sys.argv[2:], **json.loads(sys.argv[1]))
