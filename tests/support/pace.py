"""A pytest plugin that shortens the suite, and changes nothing that a test checks."""

import gc
from unittest.mock import patch

import pytest

from arca.extract.runtime.converter import OBJECTS_BETWEEN_COLLECTIONS

# These files have the slowest tests and fixtures. Left to the end, they would keep one worker busy while the others
# wait, or be divided between workers that each build the fixtures. The first also downloads models.
RUN_FIRST = ["test_real_models", "test_onnx", "test_sweeps", "test_fine_tuning", "test_learning", "test_speaker"]

gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)  # Like the converter, the tests make many objects that last.


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*RUN_FIRST, item.path.stem].index(item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Only a power cut could tell the difference. A command in a process of its own still waits."""
    with patch("os.fsync", lambda descriptor: None):
        yield
