"""A server on a thread of the test's own process, and clients of every speed."""

import json
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from http.client import HTTPConnection
from io import BytesIO
from typing import NamedTuple
from unittest.mock import patch

from PIL import ExifTags, Image

from arca.evaluate import serve
from arca.evaluate.serving.server import Server

FORM = {"Content-Type": "multipart/form-data; boundary=between"}


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    @classmethod
    def on(cls, connection):
        with connection.getresponse() as response:
            return cls(response.status, response.headers, response.read())

    def json(self):
        return json.loads(self.body)

    def says(self, status, words):
        assert (self.status, words in self.json()["detail"]) == (status, True), self.body


class Client(NamedTuple):
    url: str

    def connect(self):
        return HTTPConnection(self.url.removeprefix("http://"), timeout=30)

    def ask(self, method, path, body=None, headers=()):
        connection = self.connect()
        connection.request(method, path, body, dict(headers))
        reply = Reply.on(connection)
        connection.close()
        return reply

    def post(self, body, headers=(), path="/predict"):
        return self.ask("POST", path, body, FORM | dict(headers))

    def predict(self, photo, *phrases):
        return self.post(form(photo, *phrases))

    def begin(self, body, sent=None):
        """Send a request, or the first bytes of its body, and return the connection without waiting."""
        connection = self.connect()
        connection.request("POST", "/predict", body[:sent], FORM | {"Content-Length": len(body)})
        return connection

    def wait_for_queue(self, length):
        deadline = time.monotonic() + 30
        while self.ask("GET", "/health").json()["queue"] != length:
            assert time.monotonic() < deadline
            time.sleep(0.005)


@contextmanager
def serving(run, **options):
    url = Future()
    with ThreadPoolExecutor(1) as thread:
        with patch.object(Server, "run", autospec=True, side_effect=Server.run) as started:
            ended = thread.submit(serve, run, port=0, on_ready=url.set_result, **options)
            (first,), _ = wait([url, ended], return_when=FIRST_COMPLETED)
        client = Client(first.result())
        try:
            yield client
        finally:
            started.call_args.args[0].should_exit = True
            ended.result()


def fields(*pairs):
    """Make a multipart body. Bytes go as a file, and a string as text."""
    parts = []
    for name, value in pairs:
        file_name, content = ('; filename="upload"', value) if isinstance(value, bytes) else ("", value.encode())
        parts += [f'--between\r\nContent-Disposition: form-data; name="{name}"{file_name}\r\n\r\n'.encode()]
        parts += [content, b"\r\n"]
    return b"".join([*parts, b"--between--\r\n"])


def form(photo, *phrases):
    return fields(("photo", photo), *(("phrase", each) for each in phrases))


def saved(image, file_format="PNG"):
    image.save(content := BytesIO(), file_format)
    return content.getvalue()


def saved_on_its_side(image, file_format):
    """As a phone saves an upright photo: the pixels lie on their side, and a tag says so."""
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(content := BytesIO(), file_format, exif=exif)
    return content.getvalue()
