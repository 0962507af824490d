"""How fast `serve` answers several clients that mix good, corrupt and oversized uploads, against `extract-features`.

It fails if any answer differs from the one that the same request got alone. It reads Linux's /proc.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from io import BytesIO
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from PIL import Image

from arca.extract.photos.finding import list_photos
from commands import ARCA, arca
from labelling import PHRASES, WARM_UP_PHOTOS, link_photos, rates

BOUNDARY = "between-the-fields-of-the-benchmark"
BAD_SHARE = 0.1  # of the requests are corrupt, and as many are oversized
SLICES = 6  # of the time under load, each with a figure for the memory


class Request(NamedTuple):
    body: bytes
    status: int  # that it should get
    is_chunked: bool = False


def form(photo, phrases):
    start = f"--{BOUNDARY}\r\nContent-Disposition: form-data; name="
    texts = "".join(f'{start}"phrase"\r\n\r\n{phrase}\r\n' for phrase in phrases)
    return f'{texts}{start}"photo"; filename="photo"\r\n\r\n'.encode() + photo + f"\r\n--{BOUNDARY}--\r\n".encode()


def make_requests(photos, limits):
    """Return the requests, and how often each is to be drawn. A good one has one, two or three phrases."""
    good = [Request(form(photo, PHRASES[number % 3 :]), 200) for number, photo in enumerate(photos)]
    corrupt = [Request(form(each, PHRASES), 400) for each in (photos[0][: len(photos[0]) // 2], photos[0][::-1], b"")]
    too_long = form(photos[0] + bytes(round(1.2e6 * limits["max_megabytes"])), PHRASES)
    Image.new("1", (1000, round(1200 * limits["max_megapixels"]))).save(too_wide := BytesIO(), "PNG")
    oversized = [Request(too_long, 413), Request(too_long, 413, True), Request(form(too_wide.getvalue(), PHRASES), 413)]
    kinds = (good, 1 - 2 * BAD_SHARE), (corrupt, BAD_SHARE), (oversized, BAD_SHARE)
    return good + corrupt + oversized, [share / len(kind) for kind, share in kinds for _ in kind]


def send(connection, request):
    headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
    connection.request("POST", "/predict", [request.body] if request.is_chunked else request.body, headers)
    response = connection.getresponse()
    return response.status, response.read()


@contextmanager
def started_server(options):
    command = [ARCA, "serve", options.run, "--port=0", "--device", options.device]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, server.stdout.readline().strip().removeprefix("http://") or sys.exit(1)
        finally:
            server.terminate()
    assert server.returncode == 0


def megabytes(pid, field):
    return round(int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6)


def measure_extraction(options, names):
    with tempfile.TemporaryDirectory() as scratch:
        where = "--images", link_photos(options.images, names, Path(scratch, "photos")), "--device", options.device
        return rates(arca("extract-features", *where, "--out", Path(scratch, "cache")), len(names))["once_loaded"]


def measure_serving(options, names, pid, address):
    with closing(HTTPConnection(address)) as connection:
        connection.request("GET", "/health")
        limits = json.load(connection.getresponse())["limits"]
    requests, weights = make_requests([(options.images / name).read_bytes() for name in names], limits)

    def client(seed):
        """Send requests until the time is up, and return the number, the answer and the seconds of each."""
        draws, results = random.Random(seed), []
        with closing(HTTPConnection(address)) as connection:
            while (sent := time.perf_counter()) < started + options.seconds:
                (number,) = draws.choices(range(len(requests)), weights)
                results.append((number, send(connection, requests[number]), time.perf_counter() - sent))
        return results

    # The load comes first, so that the server meets each shape of photo anew, as extraction does.
    memory, started = [], time.perf_counter()
    with ThreadPoolExecutor(options.clients) as clients:
        outcomes = clients.map(client, range(options.clients))
        for _ in range(SLICES):
            samples = [time.sleep(options.seconds / SLICES / 10) or megabytes(pid, "VmRSS") for _ in range(10)]
            memory.append(round(median(samples)))
        results = [result for outcome in outcomes for result in outcome]
    seconds, peak = time.perf_counter() - started, megabytes(pid, "VmHWM")

    with closing(HTTPConnection(address)) as connection:
        started = time.perf_counter()
        alone = [send(connection, request) for request in requests[: len(names)]]
        seconds_alone = (time.perf_counter() - started) / len(names)
        alone += [send(connection, request) for request in requests[len(names) :]]
    waits = [wait for _, (status, _), wait in results if status == 200]
    return {
        "photos_per_second": round(len(waits) / seconds, 2),
        "statuses": dict(sorted(Counter(status for _, (status, _), _ in results).items())),
        "wrong": sum(each != alone[number] or each[0] != requests[number].status for number, each, _ in results),
        "median_ms": round(1000 * median(waits)),
        "p99_ms": round(1000 * quantiles(waits, n=100)[-1]),
        "mean_ms_alone": round(1000 * seconds_alone),
        "mb_over_time": memory,
        "peak_mb": peak,
    }


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run", help="a run on the default preset")
    arguments.add_argument("images", type=Path, help="any folder of photos")
    arguments.add_argument("--limit", type=int, default=200, help="take only this many photos")
    arguments.add_argument("--clients", type=int, default=8)
    arguments.add_argument("--seconds", type=float, default=60)
    arguments.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = arguments.parse_args()
    names = list_photos(options.images)[: options.limit]
    measure_extraction(
        options, names[:WARM_UP_PHOTOS]
    )  # which converts and compiles the models, if that was never done
    extraction = measure_extraction(options, names)
    with started_server(options) as server:
        serving = measure_serving(options, names, *server)
    share = round(100 * serving["photos_per_second"] / extraction)
    print(json.dumps({"photos": len(names), "extract": extraction, "serve": serving, "in_percent_of_extract": share}))
    sys.exit(f"{serving['wrong']} answers were wrong." if serving["wrong"] else 0)
