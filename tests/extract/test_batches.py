"""What a GPU is given: batches of photos of different sizes, of bounded memory, decoded on enough threads."""

from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import torch

from arca.cache import Cache
from arca.cache.settings import ANCHORS
from arca.cache.tables import Photos, strings, unknown_fingerprints
from arca.extract import experts
from arca.extract.jobs import planning as jobs
from arca.extract.jobs import workers
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.runtime import machine, torch_model
from arca.extract.runtime.machine import Cores
from arca.extract.runtime.torch_model import TorchModel
from project import features_of, noise_photo

pytestmark = pytest.mark.usefixtures("in_pytorch")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)


def planned(cache, photos):
    return jobs.plan(SimpleNamespace(missing=lambda _: (ANCHORS, *(each.key for each in cache.experts))), photos, 1)


def batch_sizes(network):
    sizes = []
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


def test_photos_of_different_sizes_share_a_batch_and_get_the_features_that_they_would_alone(project):
    for number, size in enumerate([(300, 200), (70, 90), (96, 64), (140, 180), (601, 400), (50, 50)]):
        noise_photo(number, size).save(project.photos / f"{number}.png")
    cache = Cache(project.extract())
    (job,) = planned(cache.settings, cache.photos)
    encoder = PhotoEncoder(cache.settings, [job.keys], "cpu", Cores(1, 1))
    sizes = batch_sizes(encoder.models[ANCHORS].model)
    anchors, expert = workers._run(job, encoder, project.photos).tables.values()
    assert sizes == [1, 2, 3]
    by_name, alone = np.argsort(job.photos.names.tolist()), features_of(project.cache)
    np.testing.assert_allclose(anchors.boxes_xyxy[by_name], alone["boxes_xyxy"], atol=0.13)
    np.testing.assert_allclose(anchors.features[by_name], alone["features"], atol=0.01)
    np.testing.assert_allclose(expert.features[by_name], alone["tiny-dinov2"], atol=0.01)


def test_a_batch_has_a_bounded_size_and_shrinks_when_memory_runs_out(project, monkeypatch):
    def run_out(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError

    settings, photos = Cache(project.extract(expert_size=56)).settings.experts[0], [noise_photo(0, (9, 9))] * 10
    monkeypatch.setattr(torch_model, "BATCH_PIXELS", 8 * 56 * 56)
    model = TorchModel(experts.REGISTRY.load(settings, CPU), settings, CPU)
    sizes = batch_sizes(model.model)
    model.model.register_forward_pre_hook(run_out)
    for room, expected in [(99, [8, 2]), (3, [8, 4, 2, 2, 2, 2, 2])]:  # noqa: B007 - the hook reads it
        sizes.clear()
        assert len(list(model(photos))) == 10
        assert sizes == expected
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        list(model(photos))


def test_a_job_holds_many_small_photos_or_few_large_ones():
    sizes = np.array([(640, 480)] * 40 + [(4000, 2000)] * 3 + [(30_000, 10_000)])
    names = strings(map(str, range(len(sizes))))
    found = planned(
        SimpleNamespace(experts=[]),
        Photos(names, names, sizes, np.zeros((len(sizes), 4)), unknown_fingerprints(len(sizes))),
    )
    assert [len(job.photos) for job in found] == [32, 9, 2, 1]


@pytest.mark.parametrize(
    ("cores", "ranks", "asked", "expected"),
    [
        (2, 1, "", (2, 1)),
        (32, 1, "", (8, 4)),
        (32, 1, "1", (1, 1)),
        (32, 4, "1", (8, 1)),  # as torchrun leaves it
        (32, 4, "3", (3, 1)),
        (2, 4, "1", (1, 1)),
    ],
)
def test_each_rank_gets_its_share_of_the_cores(monkeypatch, cores, ranks, asked, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda only_physical_cores: cores)
    variables = {"TORCHELASTIC_RUN_ID": "job", "RANK": 0, "WORLD_SIZE": 2 * ranks, "LOCAL_WORLD_SIZE": ranks}
    for name, value in ({"OMP_NUM_THREADS": asked} | (variables if ranks > 1 else {})).items():
        monkeypatch.setenv(name, str(value))
    assert Cores.for_many_photos() == expected


@pytest.mark.parametrize(("has_driver", "expected"), [(True, "cuda"), (False, "cpu")])
def test_torch_is_asked_for_a_gpu_only_where_there_is_a_driver(monkeypatch, has_driver, expected):
    monkeypatch.setattr(machine, "_has_gpu_driver", lambda: has_driver)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    assert machine.device_name(None) == expected
