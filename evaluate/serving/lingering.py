"""Getting a refusal through to a client that is still sending, as nginx does by its lingering close."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

LINGER_SECONDS = 10


@dataclass(frozen=True)
class LingeringClose:
    """A middleware that sends an early answer at once, discards the rest of the upload for a while, and then closes.

    Most clients read nothing until they have sent everything. Closed on sooner, they would report a broken pipe.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_sending = scope["method"] == "POST"

        async def watching() -> Message:
            nonlocal is_sending
            message = await receive()
            is_sending = message.get("more_body", False)
            return message

        async def lingering(message: Message) -> None:
            if is_sending and message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            elif is_sending and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        while is_sending:
                            await watching()
                message = {"type": "http.response.body"}
            await send(message)

        await self.app(scope, watching, lingering)
