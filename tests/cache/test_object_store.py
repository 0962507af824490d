"""A cache on real S3 servers, which the tests start on this machine. moto answers as AWS does, and MinIO does not."""

import os
import shutil
import socket
import subprocess
import sys

import fsspec
import numpy as np
import pytest

from arca.cache import ArcaError, Cache, object_store
from arca.cache.folders import LOCK, SINGLE_FILE, folder_at
from arca.evaluate import inspect, score_splits
from arca.extract.jobs import workers
from arca.train import fit
from processes import free_port, wait_until
from project import features_of


class Server:
    def __init__(self, folder):
        self.port, self.folder = free_port(), folder

    def start(self):
        self.process = subprocess.Popen(self.command(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._answers, self.process)
        self.store = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
        wait_until(self._has_bucket, self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _has_bucket(self):
        try:
            self.store.makedirs("bucket", exist_ok=True)
            return self.store.ls("bucket") is not None
        except OSError:  # it listens before it is ready
            return False


class Moto(Server):
    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]


class Minio(Server):
    """It keeps its objects on a disk, and so over a restart."""

    def command(self):
        addresses = f"--address=127.0.0.1:{self.port}", f"--console-address=127.0.0.1:{free_port()}"
        return ["minio", "server", self.folder / "objects", f"--certs-dir={self.folder / 'certs'}", *addresses]


on_minio = pytest.mark.parametrize("server", [Minio], indirect=True)


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    if request.param is Minio and not (shutil.which("minio") or os.environ.get("ARCA_REQUIRE_ALL_TESTS")):
        pytest.skip("needs MinIO, such as conda-forge's minio-server")
    server = request.param(tmp_path_factory.mktemp("store"))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"):
            patch.setenv(name, "dummy-key")
        for name in ("MINIO_UPDATE", "MINIO_BROWSER"):
            patch.setenv(name, "off")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        patch.setattr(object_store, "HEARTBEAT_SECONDS", 0.2)
        patch.setattr(object_store, "DEAD_AFTER_SECONDS", 2)
        fsspec.get_filesystem_class("s3").clear_instance_cache()  # a client keeps its first endpoint
        server.start()
        yield server
        server.stop()


@on_minio
def test_it_serves_as_a_folder_does(server, arca, project, monkeypatch):
    url = "s3://bucket/my caches/first"
    monkeypatch.chdir(project.root)
    assert arca(*project.command_line(), "--out", url).stdout == f"{url}\n"
    assert "6 cached, 0 to compute" in arca(*project.command_line(), "--out", url + "/").stderr
    assert inspect(url, verify=True)["store"] == "zarr"
    np.testing.assert_equal(features_of(url), features_of(project.extract()))

    monkeypatch.setenv("ARCA_FEATURES_MB", "0")
    for cache, run in [(url, "remote"), (project.cache, "local")]:
        assert arca("fit", cache, "--out", run, "--epochs=2").exit_code == 0
    assert score_splits("remote") == score_splits("local") == score_splits("local", url)
    assert "Only a cache can be on an object store" in arca("fit", url, "--out", "s3://bucket/run").stderr
    assert not (project.root / "s3:").exists()


@on_minio
def test_a_deleted_chunk_is_named_and_recomputed(server, project):
    url = project.extract(out="s3://bucket/damaged")
    (chunk,) = server.store.glob("bucket/damaged/shards/expert-*/features/c/0/0/0")
    server.store.rm_file(chunk)
    with pytest.raises(ArcaError, match=r"expert-.* is missing or damaged"):
        fit(url, out=project.root / "run")
    assert inspect(project.extract(out=url), verify=True)["stored_photos"] == 6


@on_minio
def test_a_server_that_stops_costs_nothing_that_was_stored(server, arca, project, monkeypatch):
    url, save, saves = "s3://bucket/cut", workers.ShardBuffer.save, []

    def save_twice_then_stop(*arguments):
        save(*arguments)
        saves.append(1)
        if len(saves) == 2:
            server.stop()

    with monkeypatch.context() as patch:
        patch.setattr(workers, "SHARD_PHOTOS", 2)
        patch.setattr(workers.ShardBuffer, "save", save_twice_then_stop)
        with pytest.raises(ArcaError, match="The object store of s3://bucket/cut failed"):
            project.extract(out=url)
    with pytest.raises(ArcaError, match="The object store"):  # and not "no cache", or "damaged"
        Cache(url)
    server.start()
    assert "4 cached, 2 to compute" in arca(*project.command_line(), "--out", url).stderr
    np.testing.assert_equal(features_of(url), features_of(project.extract()))


@pytest.mark.parametrize("server", [Minio, Moto], indirect=True)
def test_one_writer_at_a_time(server):
    first, second = folder_at("s3://bucket/leased"), folder_at("s3://bucket/leased")
    with first.sole_writer(), pytest.raises(ArcaError, match="Another process is writing"):
        second.require_no_writer()
    assert second.names() == []

    server.store.pipe(f"bucket/leased/{LOCK}", b"of a writer that died")
    with second.sole_writer():
        second.write("file", {SINGLE_FILE: b"mine"})
    assert first.names() == ["file"]


@on_minio
def test_a_writer_that_was_taken_for_dead_writes_no_more(server, monkeypatch):
    monkeypatch.setattr(object_store, "HEARTBEAT_SECONDS", 100)
    folder = folder_at("s3://bucket/lost")
    with folder.sole_writer():
        server.store.pipe(f"bucket/lost/{LOCK}", b"of its successor")
        with pytest.raises(ArcaError, match="taken over"):
            folder.write("file", {SINGLE_FILE: b"late"})
    assert folder.names() == [LOCK]


@on_minio
@pytest.mark.parametrize(("url", "message"), [("s3://absent/cache", "bucket"), ("nowhere://cache", "cannot be opened")])
def test_a_wrong_url_is_named(server, project, url, message):
    with pytest.raises(ArcaError, match=message):
        project.extract(out=url)
