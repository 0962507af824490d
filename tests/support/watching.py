"""Commands in a fresh process, which tells what it imported and each time that Python touched a socket or forked."""

import json
import sys

import processes

WATCHED = """
import json, sys
events = []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.", "os.fork")) and events.append(event))
from arca.pipeline import main
for command in json.loads(sys.argv[1]):
    main(command, standalone_mode=False)
print(json.dumps({"events": events, "modules": [*sys.modules]}))
"""


def watched(*commands):
    """Return the finished process, and its `events` and its `modules` in the order in which they were imported."""
    result = processes.succeed(sys.executable, "-c", WATCHED, json.dumps(commands, default=str))
    return result, json.loads(result.stdout.splitlines()[-1])
