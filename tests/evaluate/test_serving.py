import gc
import json
import logging
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
import tracemalloc
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image
from pydantic import TypeAdapter

import serving as support
from arca.cache import ArcaError
from arca.evaluate import Grounder, predict, serve
from arca.evaluate.prediction.photos import Snapshot
from arca.evaluate.serving import command, lingering, schema, server
from arca.evaluate.serving.address import Address
from arca.extract import segmenter
from arca.extract.runtime.machine import Cores
from arca.train import fit
from matches import PHRASES, match_by_length
from project import noise_photo
from serving import Client, Reply, fields, form, saved, saved_on_its_side, serving

PHOTO = saved(noise_photo(1))
GOOD = form(PHOTO, "dog")
LARGE = PHOTO + bytes(2_000_000)  # Starlette would move a file of this size to the disk
TOO_LARGE = form(bytes(8_000_000), "dog")  # more than sockets buffer, so that the client is still sending


@pytest.fixture(scope="module")
def client(photo_run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cores, "for_many_photos", lambda: Cores(2, 1))
        with serving(photo_run[1], max_megabytes=3, max_megapixels=1, max_phrases=4, max_queue=4) as client:
            patch.undo()
            yield client


def as_printed(answers):
    return json.loads(json.dumps(answers))


def png_header(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PHOTO[24:29]
    return PHOTO[:12] + header + struct.pack(">I", zlib.crc32(header)) + PHOTO[33:]


def test_it_answers_what_predict_prints(arca, client, photo_run, tmp_path, monkeypatch):
    match_by_length(monkeypatch)
    (photo := tmp_path / "turned.jpg").write_bytes(saved_on_its_side(noise_photo(2, (1200, 700)), "JPEG"))
    phrases = [*PHRASES, ' "Größer", <b>犬</b>\r\n']
    reply = client.predict(photo.read_bytes(), *phrases)
    assert reply.json() == json.loads(arca("predict", photo_run[1], photo, *phrases, "--json").stdout)
    assert [len(each.matches) for each in TypeAdapter(list[schema.Grounding]).validate_json(reply.body)][:3] == [
        2,
        0,
        1,
    ]


def test_with_masks_too(photo_run, models, monkeypatch):
    monkeypatch.setitem(segmenter.REGISTRY.aliases, segmenter.DEFAULT_SEGMENTER, str(models["sam2"]))
    project, run = photo_run
    with serving(run, masks=True) as client:
        (found,) = client.predict((project.photos / "0.png").read_bytes(), "left dog").json()
    assert [found] == as_printed(predict(run, project.photos / "0.png", ["left dog"], masks=True))
    assert schema.Grounding(**found).related.mask.size == (90, 70)


def test_it_describes_itself(client):
    assert client.url.startswith("http://127.0.0.1:")
    health = client.ask("GET", "/health").json()
    assert (health["status"], health["run"], health["limits"]["max_phrases"]) == ("ok", "run", 4)
    paths = client.ask("GET", "/openapi.json").json()["paths"]
    assert paths.keys() == {"/predict", "/health"}
    responses = paths["/predict"]["post"]["responses"]
    assert responses["200"]["content"]["application/json"]["schema"]["items"]["$ref"].endswith("/Grounding")
    assert {"400", "413", "503"} <= responses.keys()


REFUSED = {
    "empty": (form(b"", "dog"), 400, "the file is empty"),
    "no photo format": (form(b"%PDF-1.7 and so on", "dog"), 400, "The photo cannot be read: not in an image format"),
    "half a photo": (form(saved(noise_photo(1), "JPEG")[:-40], "dog"), 400, "cannot be read: image file is truncated"),
    "PostScript": (form(saved(noise_photo(1), "EPS"), "dog"), 400, "EPS is not a format for photos"),
    "an icon": (form(saved(noise_photo(1), "ICO"), "dog"), 400, "it is an icon"),
    "a path": (form(str(Path(support.__file__).with_name("turned.heic")), "dog"), 400, "not a path or a URL"),
    "another field": (fields(("photo", PHOTO), ("path", "1.png")), 400, "There is no field 'path'"),
    "two photos": (fields(("photo", PHOTO), ("photo", PHOTO)), 400, "takes one `photo`"),
    "no photo": (fields(("phrase", "dog")), 400, "has no `photo`"),
    "no phrase": (form(PHOTO), 400, "has no `phrase`"),
    "a file of phrases": (form(PHOTO, b"dog"), 400, "should be text"),
    "no word": (form(PHOTO, "dog", "?"), 400, "'?' has no word"),
    "half a form": (form(PHOTO, "dog", "the cup")[:-18], 400, "cut off"),
    "no form": (PHOTO, 400, "The form cannot be read"),
    "many phrases": (form(PHOTO, *"abcde"), 413, "4 phrases at most"),
    "a long phrase": (form(PHOTO, "d" * 501), 413, "500 characters at most"),
    "many pixels": (form(png_header(1001, 1000), "dog"), 413, "more than 1 megapixels"),
    "more than Pillow opens": (form(png_header(50_000, 50_000), "dog"), 413, "more than 1 megapixels"),
    "many bytes": (TOO_LARGE, 413, "over 3 MB"),
    "many bytes in chunks": ([TOO_LARGE], 413, "over 3 MB"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_request_is_told_why(client, fault):
    body, status, words = REFUSED[fault]
    client.post(body).says(status, words)
    assert client.ask("GET", "/health").json()["queue"] == 0


def test_what_is_just_within_the_limits_is_answered(client):
    assert len(client.predict(saved(Image.new("L", (1000, 1000))), "a", "b", "c", "d" * 500).json()) == 4
    full = form(PHOTO + bytes(3_000_000 - len(GOOD)), "dog")
    assert client.post(full).json() == client.post([full]).json() == client.post(GOOD).json()
    assert client.predict(Path(support.__file__).with_name("turned.heic").read_bytes(), "dog").status == 200


def test_an_oversized_upload_is_refused_whether_or_not_its_client_goes_on(client, monkeypatch):
    client.post(TOO_LARGE, {"Connection": "close"}).says(413, "over 3 MB")
    monkeypatch.setattr(lingering, "LINGER_SECONDS", 0.05)
    connection = client.begin(TOO_LARGE, sent=0)
    with connection.sock.dup() as line:
        line.settimeout(30)
        Reply.on(connection).says(413, "over 3 MB")
        assert line.recv(1) == b""


def test_only_its_own_names_and_its_own_page_are_served(client):
    port = client.url.rpartition(":")[2]
    for host, status in {"localhost": 200, "[::1]": 200, "other.test": 400, "127.0.0.1.other.test": 400}.items():
        headers = {"Host": f"{host}:{port}"}
        assert (client.ask("GET", "/", None, headers).status, client.post(GOOD, headers).status) == (status, status)
    for headers in [{"Origin": "http://other.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]:
        client.post(GOOD, headers).says(403, "Another site's page")
    for headers in [{"Origin": client.url}, {"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"}]:
        assert client.post(GOOD, headers).status == 200
    client.post(b'{"photo": "1.png"}', {"Content-Type": "application/json"}).says(415, "multipart/form-data")
    assert Address("0.0.0.0", "0.0.0.0", 80).allowed_hosts == ["*"]
    assert Address("::1", "::1", 80).url == "http://[::1]:80"


def test_each_of_many_clients_gets_the_answer_that_it_would_get_alone(client):
    bodies = [form(saved(noise_photo(number, (60 + 9 * number, 80))), PHRASES[number % 3]) for number in range(6)]
    bodies += [REFUSED["half a photo"][0], TOO_LARGE]
    alone = [client.post(body).body for body in bodies]
    with ThreadPoolExecutor(4) as clients:
        assert [reply.body for reply in clients.map(client.post, 3 * bodies)] == 3 * alone
    assert len(set(alone)) == len(bodies)


def test_a_full_queue_refuses_at_once_and_passes_over_clients_that_left(client, monkeypatch):
    answer, may_go_on, asked = Grounder.answer, threading.Event(), []

    def held_up(grounder, photo, phrases):
        asked.extend(phrases)
        assert may_go_on.wait(30)
        return answer(grounder, photo, phrases)

    monkeypatch.setattr(Grounder, "answer", held_up)
    connections = {}
    for phrase in ("first", "second", "gone", "fourth"):
        connections[phrase] = client.begin(form(PHOTO, phrase))
        client.wait_for_queue(len(connections))
    connections.pop("gone").close()
    (refusal := client.predict(LARGE, "fifth")).says(503, "queue is full")
    assert refusal.headers["Retry-After"] == "1"
    may_go_on.set()
    assert [Reply.on(each).json()[0]["text"] for each in connections.values()] == list(connections)
    assert sorted(asked) == sorted(connections)
    client.wait_for_queue(0)


def test_a_stalled_or_broken_upload_gives_up_its_place(client, photo_run, caplog):
    with closing(client.begin(GOOD, sent=100)):
        client.wait_for_queue(1)
    client.wait_for_queue(0)
    with serving(photo_run[1], max_queue=1, upload_seconds=0.3) as impatient:
        Reply.on(impatient.begin(GOOD, sent=100)).says(408, "more than 0.3 seconds")
        assert impatient.post(GOOD).status == 200
    assert not [record for record in caplog.records if record.exc_info]


def test_a_lack_of_memory_fails_only_its_request(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Grounder, "_ground", lambda *_: bytes(2**60))
        client.post(GOOD).says(503, "out of memory")
    assert client.post(GOOD).status == 200


def test_no_photo_is_kept(client, monkeypatch):
    decoded, images, files = Snapshot.decoded, [], []

    def watched(*arguments):
        photo = decoded(*arguments)
        images.append(weakref.ref(photo.image))
        return photo

    monkeypatch.setattr(Snapshot, "decoded", watched)
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", files.append)
    bodies = [form(LARGE, "dog"), form(LARGE[9:], "dog"), form(LARGE), form(LARGE, *"abcde"), [TOO_LARGE]]
    gc.disable()  # so that whatever waits for the collector counts as kept
    tracemalloc.start()
    try:
        assert [client.post(body).status for body in bodies] == [200, 400, 400, 413, 413]
        deadline = time.monotonic() + 5
        while tracemalloc.get_traced_memory()[0] > len(LARGE) / 2:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert ([image() for image in images], files) == ([None], [])
    finally:
        tracemalloc.stop()
        gc.enable()


def test_no_phrase_is_logged_even_where_it_is_cut(project, caplog, monkeypatch):
    run = fit(project.extract(max_words=2), out=project.root / "run", epochs=1)
    monkeypatch.setattr(logging.getLogger("arca"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO), serving(run) as client:
        assert client.post(form(PHOTO, "the very secret dog"), path="/predict?phrase=secret").status == 200
        assert client.predict(PHOTO, "secret\0").status == 400
        assert client.ask("GET", "/health").json()["max_words"] == 2
    assert "reads only the first 2 words" in caplog.text
    assert "secret" not in caplog.text


def stop_during_an_upload(run, stop, go_on):
    """Serve on the main thread, as the command does, and return what the client makes of it."""

    def interrupt(client):
        try:
            connection = client.begin(GOOD, sent=100)
            client.wait_for_queue(1)
        finally:
            signal.raise_signal(stop)
        time.sleep(0.3)  # in which the server notices
        if go_on:
            connection.send(GOOD[100:])
        return Reply.on(connection)

    replies = []
    with ThreadPoolExecutor(1) as thread:
        serve(run, port=0, on_ready=lambda url: replies.append(thread.submit(interrupt, Client(url))))
    return replies[0].result()


def test_a_signal_lets_it_finish_what_is_in_hand_but_not_wait_for_ever(photo_run, monkeypatch, caplog):
    assert stop_during_an_upload(photo_run[1], signal.SIGINT, go_on=True).json()[0]["text"] == "dog"
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    with pytest.raises(ConnectionError):
        stop_during_an_upload(photo_run[1], signal.SIGTERM, go_on=False)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_mistakes_are_refused_before_a_model_loads(arca, photo_run, tmp_path, monkeypatch):
    run = photo_run[1]
    monkeypatch.delattr(command, "Grounder")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for arguments, message in [
            ([run], f"Port {port} is in use"),
            ([tmp_path], "is not a run"),
            ([run, "--host="], "--host is empty"),
            ([run, "--port=70000"], "--port should be from 0 to 65535"),
            ([run, "--max-queue=0"], "--max-queue should be a number above 0"),
            ([run, "--max-megabytes=nan"], "--max-megabytes should be a number above 0"),
        ]:
            result = arca("serve", f"--port={port}", *arguments)
            assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(ArcaError, match=r"pip install 'arca-rec\[serve\]'"):
        serve(run, port=0)
