"""Receiving a request's form within the limits. It is held in memory, and never touches the disk."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from arca.evaluate.serving.limits import LONGEST_PHRASE, Limits

EXAMPLE = "curl -F photo=@street.jpg --form-string 'phrase=the red car'"


class Upload(NamedTuple):
    """What a client sent."""

    photo: bytes  # the file's content
    phrases: list[str]


class UploadParser(MultiPartParser):
    """A parser that refuses a wrong field as soon as it has arrived. FastAPI's own puts large files on the disk."""

    spool_max_size = 0  # which means no limit

    def __init__(self, request: Request, body: AsyncGenerator[bytes], limits: Limits) -> None:
        super().__init__(request.headers, body, max_fields=limits.max_phrases + 1, max_part_size=_max_bytes(limits))
        self.limits = limits
        self.phrases: list[str] = []
        self.photo: UploadFile | None = None
        self.has_ended = False

    def on_headers_finished(self) -> None:
        super().on_headers_finished()
        name, file = self._current_part.field_name, self._current_part.file
        if name == "photo" and not file:
            raise HTTPException(400, f"`photo` should be an uploaded file, not a path or a URL: {EXAMPLE}")
        if name == "photo" and self.photo:
            raise HTTPException(400, "A request takes one `photo`. Send each in a request of its own.")
        if name not in ("photo", "phrase"):
            raise HTTPException(400, f"There is no field {name[:30]!r}. Send `photo` and `phrase`: {EXAMPLE}")
        if name == "phrase" and file:
            raise HTTPException(400, f"`phrase` should be text, not a file: {EXAMPLE}")
        if name == "phrase" and len(self.phrases) == self.limits.max_phrases:
            raise HTTPException(413, f"A request may have {self.limits.max_phrases} phrases at most. Send fewer.")

    def on_part_end(self) -> None:
        super().on_part_end()
        _, value = self.items.pop()
        if isinstance(value, UploadFile):
            self.photo = value
        elif len(value) > LONGEST_PHRASE:
            raise HTTPException(413, f"A phrase may have {LONGEST_PHRASE} characters at most. Send a shorter one.")
        else:
            self.phrases.append(value)

    def on_end(self) -> None:
        self.has_ended = True


def require_acceptable(request: Request, limits: Limits) -> None:
    """Refuse what the headers alone show to be wrong, so that it takes no place in the queue."""
    headers = request.headers
    if _is_from_another_site(request):
        raise HTTPException(403, "Another site's page may not use this server. Open the server's own.")
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, f"Upload the photo in a form, as multipart/form-data: {EXAMPLE}")
    _require_small(int(headers.get("content-length", 0)), limits)


async def receive_upload(request: Request, limits: Limits) -> Upload:
    """Read a form with one photo and any phrases."""
    try:
        async with asyncio.timeout(limits.upload_seconds), aclosing(_limited_body(request, limits)) as body:
            parser = UploadParser(request, body, limits)
            await parser.parse()
    except TimeoutError:
        remedy = "Try again, or send a smaller copy of the photo."
        raise HTTPException(408, f"The upload took more than {limits.upload_seconds:g} seconds. {remedy}") from None
    except MultiPartException as error:
        raise HTTPException(400, f"The form cannot be read. {error.message}") from None
    except ClientDisconnect:
        pass
    if not parser.has_ended:  # the parser would drop the last field without a word
        raise HTTPException(400, "The form is cut off. Send it again.")
    if not parser.photo:
        raise HTTPException(400, f"The form has no `photo`: {EXAMPLE}")
    with parser.photo.file as file:
        return Upload(file.read(), parser.phrases)


async def _limited_body(request: Request, limits: Limits) -> AsyncGenerator[bytes]:
    """Count a body as it comes, since a chunked one announces no length."""
    received = 0
    async for chunk in request.stream():
        _require_small(received := received + len(chunk), limits)
        yield chunk


def _require_small(size: int, limits: Limits) -> None:
    if size > _max_bytes(limits):
        raise HTTPException(413, f"The upload is over {limits.max_megabytes:g} MB. Send a smaller copy of the photo.")


def _max_bytes(limits: Limits) -> int:
    return round(limits.max_megabytes * 1e6)


def _is_from_another_site(request: Request) -> bool:
    """Tell whether a browser sent this for a foreign page, as any page may post a form anywhere."""
    if site := request.headers.get("sec-fetch-site"):  # unlike the Host header, a proxy leaves it as it is
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
