"""Running the app in uvicorn, which logs no request and stops without a traceback."""

import asyncio
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

GRACE_SECONDS = 5  # for the requests in hand, once the server is told to stop


class Server(uvicorn.Server):
    """A server that calls `on_ready` once it answers, and whose `run` returns after Ctrl-C or SIGTERM."""

    def __init__(self, app: ASGIApp, on_ready: Callable[[], object]) -> None:
        super().__init__(uvicorn.Config(app, ws="none", lifespan="off", log_config=None, access_log=False))
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Take a signal as the usual way to end. uvicorn would raise it again afterwards."""
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Hang up on clients that take too long. uvicorn's own timeout logs a traceback for each."""
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
