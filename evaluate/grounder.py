"""A run on new photos and phrases. Both go through extraction's own code, so it picks the boxes that `label` would."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np
from PIL import Image

from arca.cache import ArcaError
from arca.cache.boxes import xyxy_to_xywh
from arca.cache.files import PathLike, digest
from arca.cache.settings import ANCHORS, FeatureSettings
from arca.cache.tables import NO_CLASS, Anchors, Photos, Words, strings
from arca.evaluate.exporting import PARSER_FOLDER, models_of
from arca.evaluate.findings import Grounding, Thing
from arca.evaluate.grounding import UNRELATED, ground
from arca.extract.devices import pick_device
from arca.extract.photos import as_displayed, load_surveyed, survey_photo
from arca.extract.text import vectors
from arca.extract.text.spans import SubjectFinder
from arca.extract.text.tokens import character_span, split_words, tokenize
from arca.train.data import Examples, Scenes, number_words, word_tensors
from arca.train.runs import Run


@dataclass(frozen=True)
class EncodedPhoto:
    """What the frozen models saw. It stands in for the photo."""

    image: Image.Image  # as displayed; of a large JPEG, a smaller copy
    size: tuple[int, int]  # the photo's own width and height
    anchors: Anchors
    scenes: Scenes
    features: FeatureSettings


Photo = PathLike | Image.Image | np.ndarray | EncodedPhoto


class Grounder:
    """Loads a run and its frozen models once. Call it with a photo, and a phrase or several."""

    def __init__(self, run: PathLike, *, extension: PathLike | None = None, device: str | None = None) -> None:
        fitted, self.device = Run(run), pick_device(device)
        self.model, self.features = fitted.load_model(self.device, extension), models_of(fitted)
        parser = fitted.path / PARSER_FOLDER
        self._subjects = SubjectFinder(self.features.text.spans, parser if parser.is_dir() else None)
        self._words = vectors.REGISTRY.load(self.features.text)
        self._trained_words = number_words(fitted.record.vocabulary)
        from arca.extract.encoder import PhotoEncoder  # loads model libraries, which work on a cache does without

        self._encoder = PhotoEncoder(
            self.features, {ANCHORS, *(each.key for each in self.features.experts)}, self.device
        )
        self._last: EncodedPhoto | None = None
        self._last_file: Photos | None = None

    @overload
    def __call__(self, photo: Photo, phrases: str) -> Grounding: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, photo: Photo, phrases: Sequence[str]) -> list[Grounding]: ...
    def __call__(self, photo: Photo, phrases: str | Sequence[str]) -> Grounding | list[Grounding]:
        if isinstance(phrases, str):
            return self(photo, [phrases])[0]
        require_words(phrases := list(phrases))
        return self._ground(self.encode(photo), phrases) if phrases else []

    def encode(self, photo: Photo) -> EncodedPhoto:
        """The slow part. The last photo is remembered by its content, so only those who juggle several need this."""
        if not isinstance(photo, str | os.PathLike | Image.Image | np.ndarray | EncodedPhoto):
            raise ArcaError(f"A photo should be a path, a PIL image or an array, not {type(photo).__name__}.")
        if isinstance(photo, EncodedPhoto):
            if photo.features != self.features:
                raise ArcaError("This photo was encoded for a run with other frozen models. Encode it again.")
            return photo
        if isinstance(photo, Image.Image | np.ndarray):
            image = as_displayed(photo if isinstance(photo, Image.Image) else _from_array(photo))
            photo_id = strings([digest([str(image.size), image.tobytes()])])
            photos = Photos(strings(["the photo"]), photo_id, np.array([image.size]), np.zeros((1, 0)))
            return self._remembered(photos) or self._encode(photos, image)
        self._last_file = photos = survey_photo(Path(photo), self._last_file)
        size = self.features.detector.size
        return self._remembered(photos) or self._encode(photos, load_surveyed(photos, 0, Path(), size))

    def _remembered(self, photos: Photos) -> EncodedPhoto | None:
        last = self._last
        return last if last and last.anchors.photo_ids[0] == photos.ids[0] else None

    def _encode(self, photos: Photos, image: Image.Image) -> EncodedPhoto:
        anchors, (width, height) = self._encoder.anchors(photos, [image]), photos.sizes[0].tolist()
        pooled = (self._encoder.pooled(each.key, photos, [image], anchors.boxes_xyxy) for each in self.features.experts)
        scenes = Scenes.of(anchors, [table.features for table in pooled], photos.sizes, self.device)
        self._last = encoded = EncodedPhoto(image, (width, height), anchors, scenes, self.features)
        return encoded

    def _ground(self, photo: EncodedPhoto, texts: Sequence[str]) -> list[Grounding]:
        examples = self._examples(photo, texts)
        found, classes = ground(self.model, examples), self.features.detector.classes
        boxes = xyxy_to_xywh(photo.anchors.boxes_xyxy[0]).tolist()
        names = [classes[number] if classes and number != NO_CLASS else None for number in photo.anchors.classes[0]]
        groundings = []
        for row, text in enumerate(texts):
            things = list(map(Thing, map(tuple, boxes), found.chances[row].astype(float).round(4).tolist(), names))
            best, *others = (things[anchor] for anchor in np.argsort(-found.chances[row], kind="stable"))
            grounding = Grounding(
                **vars(best),
                text=text,
                subject_span=character_span(text, *examples.subject_spans[row]),
                related=None if found.related[row] == UNRELATED else things[found.related[row]],
                alternatives=tuple(others),
            )
            groundings.append(grounding)
        return groundings

    def _examples(self, photo: EncodedPhoto, texts: Sequence[str]) -> Examples:
        phrases = tokenize(texts, self.features.text.max_tokens)
        words = Words(strings(phrases.vocabulary), self._words.vectors(phrases.vocabulary))
        word_vectors, trained_words = word_tensors(words, self._trained_words, self.device)
        return Examples(
            tokens=phrases.tokens,
            subject_spans=self._subjects(phrases.phrases),
            photos=np.zeros(len(texts), int),
            detections=photo.anchors.without_features(),
            words=words.words,
            word_vectors=word_vectors,
            trained_words=trained_words,
            scenes=photo.scenes,
        )


def require_words(phrases: Sequence[str]) -> None:
    for text in phrases:
        if not (isinstance(text, str) and split_words(text)):
            raise ArcaError(f"The phrase {text!r} has no word in it.")
        if text.encode(errors="replace").decode() != text:
            raise ArcaError(f"The phrase {text!a} is not UTF-8.")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = (255 * array).round().astype(np.uint8)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)] or not array.size:
        raise ArcaError(
            "An array should be height x width x 3 in RGB, as uint8 or as floats from 0 to 1. "
            f"This one is {' x '.join(map(str, array.shape))}, as {array.dtype}."
        )
    return Image.fromarray(array)
