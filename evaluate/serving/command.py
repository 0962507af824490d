"""The `serve` command, which answers requests for predictions until it is stopped."""

import logging
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from PIL import Image

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.evaluate.prediction.grounder import Grounder
from arca.evaluate.serving.address import Address, listen
from arca.evaluate.serving.limits import Limits
from arca.evaluate.serving.schema import Health
from arca.extract.jobs.workers import worker_pool
from arca.extract.runtime.machine import Cores
from arca.train.runs import Run

logger = logging.getLogger(__name__)

EXTRA = ("fastapi", "fastapi_offline", "python_multipart", "uvicorn")
PRINT_AT_ONCE = partial(print, flush=True)


def serve(
    run: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    masks: bool = False,
    max_megabytes: float = 25,
    max_megapixels: float = 64,
    max_phrases: int = 32,
    max_queue: int = 32,
    upload_seconds: float = 30,
    extension: PathLike | None = None,
    device: str | None = None,
    on_ready: Callable[[str], object] = PRINT_AT_ONCE,
) -> None:
    """Answer `POST /predict` as `predict --json` would, and return after Ctrl-C or SIGTERM.

    `on_ready` is given the server's URL once it answers. With port 0, the system picks a free one.
    """
    if missing := [name for name in EXTRA if not find_spec(name)]:
        raise ArcaError(f"Serving needs {missing[0]}, which comes with an extra: pip install 'arca-rec[serve]'")
    from arca.evaluate.serving.app import make_app
    from arca.evaluate.serving.server import Server

    limits = Limits(
        max_megabytes=max_megabytes,
        max_megapixels=max_megapixels,
        max_phrases=max_phrases,
        max_queue=max_queue,
        upload_seconds=upload_seconds,
    )
    loaded_run = Run(run)
    max_words = loaded_run.record.max_words or None
    health = Health(run=loaded_run.path.resolve().name, masks=masks, max_words=max_words, limits=limits)
    with listen(host, port) as listener:  # A busy port is refused before the models load.
        address = Address(host, *listener.getsockname()[:2])
        grounder = Grounder(run, masks=masks, many_photos=True, extension=extension, device=device)
        if max_words:
            logger.warning(f"This run reads only the first {max_words} words of a phrase.")
        if not address.is_loopback:
            logger.warning(f"Anyone who can reach port {address.port} can use this server. It has no password.")
        with worker_pool(Cores.for_many_photos()) as pool:
            pool.submit(grounder.answer, Image.new("RGB", (64, 48)), ["dog"]).result()  # The first answer is slow.
            app = make_app(grounder, pool, health, address.allowed_hosts)
            Server(app, lambda: on_ready(address.url)).run([listener])
