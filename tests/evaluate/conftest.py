import os
import shutil

import pytest

from arca.train import fit
from project import Project


@pytest.fixture(scope="session")
def photo_run(tmp_path_factory, models):
    """A project with its photos, and a run on it. Tests leave both as they are."""
    project = Project(tmp_path_factory.mktemp("photo-run"), models)
    return project, fit(project.extract(), out=project.root / "run", epochs=1)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # `make test-oldest` lacks it

    if not (chromium := shutil.which("chromium")) and not os.environ.get("ARCA_REQUIRE_ALL_TESTS"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium or "chromium")
