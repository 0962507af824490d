"""Training on a synthetic cache of ten times RefCOCO: in memory, and streaming under a cap on memory. Linux only."""

import argparse
import json
import os
import resource
import threading
import time
from pathlib import Path

from commands import first_steps
from synthetic import write_cache


def keep_cold(cache):
    """RLIMIT_DATA does not count the kernel's file cache, so that is emptied of the shards over and over."""
    files = [os.open(path, os.O_RDONLY) for path in cache.glob("shards/*")]
    while True:
        time.sleep(2)
        for file in files:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)


def fit(cache, seconds, environment, cap=None):
    limit = (lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))) if cap else None
    return first_steps(cache, seconds, "--device=cpu", env=os.environ | environment, preexec_fn=limit)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("template", type=Path, help="a real cache, whose phrases and anchors are repeated")
    arguments.add_argument("cache", type=Path, help="the synthetic one; made if it is not there")
    arguments.add_argument("--cap-gb", type=float, default=2)
    arguments.add_argument("--seconds", type=float, default=60, help="of training; 0 for a whole epoch")
    options = arguments.parse_args()
    if not options.cache.exists():
        write_cache(options.template, options.cache, photos=200_000, expressions=1_200_000)
    held = fit(options.cache, options.seconds, {"ARCA_FEATURES_MB": "inf"})
    threading.Thread(target=keep_cold, args=[options.cache], daemon=True).start()
    streamed = fit(options.cache, options.seconds, {}, int(options.cap_gb * 1e9))
    size = sum(path.stat().st_size for path in options.cache.glob("shards/*"))
    ratio = streamed["phrases_per_second"] / held["phrases_per_second"]
    print(json.dumps({"cache_gb": round(size / 1e9, 2), "held": held, "streamed": streamed, "ratio": round(ratio, 2)}))
