import pytest

from arca.train import fit
from project import Project


@pytest.fixture(scope="session")
def photo_run(tmp_path_factory, models):
    """A project with its photos, and a run on it. Tests leave both as they are."""
    project = Project(tmp_path_factory.mktemp("photo-run"), models)
    return project, fit(project.extract(), out=project.root / "run", epochs=1)
