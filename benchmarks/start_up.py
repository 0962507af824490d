"""Whole `arca predict` commands, from the start of the process to its end: their median time and their peak memory."""

import argparse
import json
import shlex
from statistics import median

from commands import ARCA, run

if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run")
    arguments.add_argument("photo")
    arguments.add_argument("--phrase", default="the one on the left")
    arguments.add_argument("--repeats", type=int, default=5)
    arguments.add_argument("--against", metavar="COMMAND", help="to run in turn; the photo and the phrase are appended")
    options = arguments.parse_args()
    commands = {"arca": [ARCA, "predict", options.run]}
    if options.against:
        commands["other"] = shlex.split(options.against)
    # The first round is left out, as it may download, convert and fill the disk's cache.
    _, *rounds = (
        {name: run(*command, options.photo, options.phrase) for name, command in commands.items()}
        for _ in range(1 + options.repeats)
    )
    figures = {}
    for name in commands:
        figures[f"{name}_seconds"] = median(each[name].seconds for each in rounds)
        figures[f"{name}_peak_gb"] = max(each[name].peak_gb for each in rounds)
    if options.against:
        figures["share_of_time"] = figures["arca_seconds"] / figures["other_seconds"]
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))
