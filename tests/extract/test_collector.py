import gc
import weakref

import pytest

from arca.extract.runtime.collector import importing


class Cycle:
    def __init__(self):
        self.own = self


def test_importing_leaves_a_programs_garbage_collectable():
    cycle = weakref.ref(Cycle())
    with importing():
        assert not gc.isenabled()
    gc.collect()
    assert cycle() is None


def test_a_failed_import_leaves_the_collector_running():
    with pytest.raises(ImportError), importing():
        raise ImportError
    assert gc.isenabled()
