"""Keeping a cache on an object store such as S3, which has no rename and no lock that ends with its holder."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import count
from pathlib import PurePosixPath
from threading import Event, Thread
from typing import Any
from uuid import uuid4

import fsspec

from arca.cache.errors import ArcaError, StorageError
from arca.cache.folders import LOCK, SINGLE_FILE, ByteRange, Files, Folder

HEARTBEAT_SECONDS, DEAD_AFTER_SECONDS = 1.0, 10.0
TAKEN = (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT)  # the file exists, or is being created just now


class ObjectStore(Folder):
    """A `Folder` at a URL, reached through fsspec.

    fsspec's `exists` and `isfile` answer no when the store cannot be reached, so neither is used.
    """

    def __init__(self, url: str) -> None:
        self.path = self.address = url.rstrip("/")
        self._token: bytes | None = None  # while this process is the writer
        try:
            self._store, self._root = fsspec.core.url_to_fs(self.address, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise ArcaError(f"{url} cannot be opened: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.address,)

    def names(self, within: str = "") -> list[str]:
        with self._reporting_failures(), suppress(FileNotFoundError):
            keys = {key.rstrip("/") for key in self._store.ls(self._key(within), detail=False)} - {self._key(within)}
            return sorted(PurePosixPath(key).name for key in keys)
        return []

    def read(self, name: str) -> Files:
        with self._reporting_failures(), suppress(FileNotFoundError):
            keys = [key for key in self._store.find(self._key(name)) if not key.endswith("/")]
            paths = [str(PurePosixPath(key).relative_to(self._key(name))) for key in keys]
            contents = self._fetch(keys, None, None)
            return {path: content for path, content in zip(paths, contents, strict=True) if content}
        return {}

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        files, starts, stops = map(list, zip(*ranges, strict=True))
        with self._reporting_failures():
            return self._fetch(list(map(self._key, files)), starts, stops)

    def write(self, name: str, files: Files) -> None:
        self._require_lease()
        if SINGLE_FILE not in files:
            self.remove(name)
        with self._reporting_failures():
            self._store.pipe({self._key(f"{name}/{path}"): content for path, content in files.items()})

    def remove(self, name: str) -> None:
        self._require_lease()
        with self._reporting_failures(), suppress(FileNotFoundError):
            for key in self._store.find(self._key(name)):
                self._store.rm_file(key)

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        """Hold a lease, which is a lock file that a thread keeps rewriting.

        A lease that stops changing belongs to a dead writer and can be taken over, so no clocks are compared.
        """
        token = uuid4().hex.encode()
        self._take_lease(token)
        self._token = token
        stop = Event()
        heartbeat = Thread(target=self._renew_lease, args=(token, stop), daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            stop.set()
            heartbeat.join(DEAD_AFTER_SECONDS)
            with suppress(ArcaError):
                self.remove(LOCK)
            self._token = None

    def _take_lease(self, token: bytes) -> None:
        """Create the lease, or take over one that does not change for `DEAD_AFTER_SECONDS`."""
        if self._create(LOCK, token):
            return
        seen = self._lease()
        deadline = time.monotonic() + DEAD_AFTER_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if self._lease() != seen:
                raise self._in_use()
        self.write(LOCK, {SINGLE_FILE: token})
        time.sleep(HEARTBEAT_SECONDS)  # of two that took over together, the later one stays
        if self._lease() != token:
            raise self._in_use()

    def _create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists, and tell which.

        s3fs raises FileExistsError only for a refusal in AWS's own words, so other stores' are told by their status.
        """
        with self._reporting_failures():
            try:
                self._store.pipe_file(self._key(name), content, mode="create")
            except OSError as error:
                status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
                if isinstance(error, FileExistsError) or status in TAKEN:
                    return False
                raise
        return True

    def _renew_lease(self, token: bytes, stop: Event) -> None:
        beats = count()
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(ArcaError):  # the writer's own next write reports it
                self.write(LOCK, {SINGLE_FILE: b"%s %d" % (token, next(beats))})

    def _require_lease(self) -> None:
        """Refuse to write if the lease was taken over, as it is when a writer is cut off for long."""
        if self._token and not self._lease().startswith(self._token):
            raise ArcaError(f"Another process has taken over writing to {self}. What was stored is intact.")

    def _lease(self) -> bytes:
        with self._reporting_failures(), suppress(FileNotFoundError):
            return self._store.cat_file(self._key(LOCK))
        return b""

    def _fetch(self, keys: list[str], starts: Any, stops: Any) -> list[bytes]:
        """Read files or parts of them, all at once. A missing file reads as empty."""
        pieces = self._store.cat_ranges(keys, starts, stops) if keys else []
        for piece in pieces:
            if isinstance(piece, Exception) and not isinstance(piece, FileNotFoundError):
                raise piece
        return [b"" if isinstance(piece, FileNotFoundError) else piece for piece in pieces]

    def _key(self, name: str) -> str:
        return str(PurePosixPath(self._root, name))

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        """Turn any error of the store's client into a `StorageError`."""
        try:
            yield
        except Exception as error:  # each store's client has its own
            raise StorageError(
                f"The object store of {self} failed: {error}. All that was stored before is intact. Check the bucket, "
                "the endpoint and the keys, then run the same command again."
            ) from error
