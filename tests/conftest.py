import logging
import os
from importlib.util import find_spec

import pytest
import torch
from click.testing import CliRunner

import scenes
import tiny_models
from arca.extract.runtime import devices
from arca.pipeline import main
from arca.train import fit
from project import Project

# pytest would attach its handlers to this logger, and torch would then describe each tensor that it traces.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders with the real architectures, shrunk and seeded."""
    return tiny_models.Models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session", autouse=True)
def _graphs(tmp_path_factory):
    """Converted models stay out of the user's cache folder. All of xdist's workers share them."""
    own = tmp_path_factory.getbasetemp()
    os.environ.setdefault("ARCA_GRAPHS", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "graphs"))


@pytest.fixture
def in_pytorch(monkeypatch):
    """For a test with models or sizes of its own, each of which would take seconds to convert."""
    monkeypatch.setenv("ARCA_CPU_RUNTIME", "pytorch")


@pytest.fixture
def in_float32(monkeypatch):
    """For long fits of tiny heads, which bfloat16 only slows. Other tests train in whatever the CPU does best."""
    monkeypatch.setattr(devices, "fastest_dtype", lambda device: torch.float32)


@pytest.fixture
def parser_model():
    """pip cannot supply spaCy's models. `.ci/run` installs this one, and lets no test pass it over."""
    if not (find_spec("en_core_web_sm") or os.environ.get("ARCA_REQUIRE_ALL_TESTS")):
        pytest.skip("needs: python -m spacy download en_core_web_sm")


@pytest.fixture
def project(tmp_path, models):
    return Project(tmp_path, models)


@pytest.fixture(scope="session")
def scene_cache(tmp_path_factory):
    return scenes.write_cache(tmp_path_factory.mktemp("scenes") / "cache", scenes.generate(train=60, val=12))


@pytest.fixture(scope="session")
def grid_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("grids") / "cache"
    return scenes.write_cache(cache, scenes.generate(train=60, val=12), settings=scenes.GRID_SETTINGS)


@pytest.fixture(scope="session")
def scene_run(tmp_path_factory, scene_cache):
    return fit(scene_cache, out=tmp_path_factory.mktemp("runs") / "run", settings=scenes.SMALL, epochs=3)


@pytest.fixture
def arca():
    """Runs a command line in this process. An exception that a user would see as a traceback fails the test."""
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
