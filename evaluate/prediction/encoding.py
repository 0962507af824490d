"""Running a run's frozen vision models on photos. With their graphs at hand, that needs no torch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from importlib import import_module

from arca.cache.files import PathLike
from arca.cache.settings import ANCHORS, ExampleDetectorSettings, FeatureSettings
from arca.cache.tables import Anchors, Photos
from arca.evaluate.prediction.photos import DecodedPhoto, EncodedPhoto, Snapshot
from arca.extract import detectors, experts
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.photos.decoding import DECODED_SIDE
from arca.extract.runtime.loading import is_converted
from arca.extract.runtime.machine import Cores, device_name


def keys_of(features: FeatureSettings) -> list[str]:
    """List the keys of the tables that a head reads."""
    return [ANCHORS, *(each.key for each in features.experts)]


def decoded_side(features: FeatureSettings, photo_side: int = 0) -> int:
    """Return the long side below which no photo is reduced. A head that reads photos itself has a `photo_side`."""
    return max(photo_side or features.detector.size, DECODED_SIDE)


def encode_photos(
    photos: Sequence[DecodedPhoto], features: FeatureSettings, encoder: PhotoEncoder | None
) -> Iterator[EncodedPhoto]:
    """Yield each photo with its features. A fine-tuned run has no `encoder`, and its photos get none."""
    tables = {}
    if encoder:
        entries = Photos.join([each.entry for each in photos])
        tables = encoder(keys_of(features), entries, [each.image for each in photos])
    for row, (image, entry) in enumerate(photos):
        own = {key: table.take(slice(row, row + 1)) for key, table in tables.items()}
        anchors = own.pop(ANCHORS, None)
        assert anchors is None or isinstance(anchors, Anchors)
        yield EncodedPhoto(image, tuple(entry.sizes[0].tolist()), entry, anchors, list(own.values()), features)


def start_encoding(
    pool: Executor, photo: PathLike, features: FeatureSettings, device: str | None
) -> Future[EncodedPhoto] | None:
    """Load the models and encode a photo in the background. Returns None if that would need torch or a conversion."""
    if not _runs_as_graphs(features, device_name(device)):
        return None
    import_module("arca.extract.runtime.openvino_model")  # here, as two threads should not import libraries at once
    cores = Cores.for_one_photo()

    def encode() -> EncodedPhoto:
        decoded = Snapshot.of(photo).decoded("0", decoded_side(features))
        return next(encode_photos([decoded], features, PhotoEncoder(features, [keys_of(features)], "cpu", cores)))

    return pool.submit(encode)


def _runs_as_graphs(features: FeatureSettings, device: str) -> bool:
    # A detector from examples has a segmenter, and whole grids are resampled. Both happen in torch.
    if isinstance(features.detector, ExampleDetectorSettings) or any(each.cells for each in features.experts):
        return False
    return is_converted(detectors.REGISTRY, features.detector, device) and all(
        is_converted(experts.REGISTRY, each, device) for each in features.experts
    )
