"""The queue between the clients and the workers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor

from fastapi import HTTPException, Request, Response

from arca.evaluate.serving.limits import Limits
from arca.evaluate.serving.uploads import Upload, receive_upload, require_acceptable

CLIENT_GONE = 499  # as nginx has it


class Queue:
    """A request holds a place from the start of its upload until its answer is ready, which bounds the memory."""

    def __init__(self, pool: Executor, limits: Limits) -> None:
        self._pool, self._limits = pool, limits
        self.length = 0  # only the event loop changes it

    async def process(self, request: Request, work: Callable[[Upload], Response]) -> Response:
        """Receive an upload, and have a worker answer it in its turn. With no place free, refuse at once."""
        require_acceptable(request, self._limits)
        if self.length == self._limits.max_queue:
            raise HTTPException(503, "The server's queue is full. Try again in a moment.", {"Retry-After": "1"})
        self.length += 1
        try:
            return await self._in_turn(request, await receive_upload(request, self._limits), work)
        finally:
            self.length -= 1

    async def _in_turn(self, request: Request, upload: Upload, work: Callable[[Upload], Response]) -> Response:
        """Wait for a worker, which passes the upload over if its client has left by then."""
        leaving = asyncio.ensure_future(request.receive())  # after the body, the only message is a disconnection
        try:
            job = self._pool.submit(lambda: Response(None, CLIENT_GONE) if leaving.done() else work(upload))
            return await asyncio.wrap_future(job)
        finally:
            leaving.cancel()
