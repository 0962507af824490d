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
from arca.cache.tables import NO_CLASS, AnchorFeatures, Anchors, Photos, TokenStates, Words, strings
from arca.evaluate.exporting import PARSER_FOLDER
from arca.evaluate.findings import Grounding, Thing
from arca.evaluate.grounding import UNRELATED, Predictions, ground
from arca.extract.annotations.rows import LONGEST_TEXT, Row
from arca.extract.devices import pick_device
from arca.extract.encoder import PhotoEncoder
from arca.extract.expressions import expressions_of
from arca.extract.machine import Cores
from arca.extract.photos import as_displayed, load_surveyed
from arca.extract.survey import survey_photo
from arca.extract.text import vectors
from arca.extract.text.spans import SubjectFinder
from arca.extract.text.tokens import WORD, character_span, split_words, tokenize
from arca.train.data import number_words
from arca.train.examples import Material
from arca.train.heads import examples_of, fine_tunes
from arca.train.recipes import PlaedRecipe
from arca.train.runs import Run


@dataclass(frozen=True)
class EncodedPhoto:
    """What the frozen models saw. It stands in for the photo."""

    image: Image.Image  # as displayed; of a large JPEG, a smaller copy
    size: tuple[int, int]  # the photo's own width and height
    entry: Photos
    anchors: Anchors | None  # None for a fine-tuned run, which has no frozen models
    experts: Sequence[AnchorFeatures]
    features: FeatureSettings


Photo = PathLike | Image.Image | np.ndarray | EncodedPhoto


class Grounder:
    """Loads a run and its frozen models once. Call it with a photo, and a phrase or several."""

    def __init__(self, run: PathLike, *, extension: PathLike | None = None, device: str | None = None) -> None:
        fitted, self.device = Run(run), pick_device(device)
        self.model, self.features = fitted.load_model(self.device, extension), fitted.models()
        parser = fitted.path / PARSER_FOLDER
        self._subjects = SubjectFinder(self.features.text.spans, parser if parser.is_dir() else None)
        self._words = vectors.REGISTRY.load(self.features.text)
        self._trained_words = number_words(fitted.record.vocabulary)
        recipe, self._keys = self.model.recipe, [ANCHORS, *(each.key for each in self.features.experts)]
        where = str(self.device), Cores.for_one_photo()
        self._encoder = None if fine_tunes(recipe) else PhotoEncoder(self.features, [self._keys], *where)
        self._language = None
        if isinstance(recipe, PlaedRecipe) and not recipe.fine_tune:
            from arca.extract.text.language_model import LanguageModel  # transformers takes seconds to load

            self._language = LanguageModel(self.features.text, self.device)
        self._long_side = recipe.photo_size if isinstance(recipe, PlaedRecipe) and recipe.fine_tune else 0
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
            if photo.features != self.features or (self._encoder and not photo.anchors):
                raise ArcaError("This photo was encoded for a run with other frozen models. Encode it again.")
            return photo
        if isinstance(photo, Image.Image | np.ndarray):
            image = as_displayed(photo if isinstance(photo, Image.Image) else _from_array(photo))
            photo_id = strings([digest([str(image.size), image.tobytes()])])
            photos = Photos(strings(["the photo"]), photo_id, np.array([image.size]), np.zeros((1, 0)))
            return self._remembered(photos) or self._encode(photos, image)
        self._last_file = photos = survey_photo(Path(photo), self._last_file)
        size = self._long_side or self.features.detector.size
        return self._remembered(photos) or self._encode(photos, load_surveyed(photos, 0, Path(), size))

    def _remembered(self, photos: Photos) -> EncodedPhoto | None:
        last = self._last
        return last if last and last.entry.ids[0] == photos.ids[0] else None

    def _encode(self, photos: Photos, image: Image.Image) -> EncodedPhoto:
        tables = self._encoder(self._keys, photos, [image]) if self._encoder else {}
        anchors, (width, height) = tables.pop(ANCHORS, None), photos.sizes[0].tolist()
        assert anchors is None or isinstance(anchors, Anchors)
        self._last = EncodedPhoto(image, (width, height), photos, anchors, list(tables.values()), self.features)
        return self._last

    def _ground(self, photo: EncodedPhoto, texts: Sequence[str]) -> list[Grounding]:
        examples = examples_of(self._material(photo, texts), self.model.recipe, self._trained_words, self.device)
        found, groundings = ground(self.model, examples), []
        for row, (text, things) in enumerate(zip(texts, self._candidates(photo, found), strict=True)):
            best, *others = (things[each] for each in np.argsort(-found.chances[row], kind="stable").tolist() or [0])
            grounding = Grounding(
                **vars(best),
                text=text,
                subject_span=character_span(text, *examples.subject_spans[row]),
                related=None if found.related[row] == UNRELATED else things[found.related[row]],
                alternatives=tuple(others),
            )
            groundings.append(grounding)
        return groundings

    def _candidates(self, photo: EncodedPhoto, found: Predictions) -> list[list[Thing]]:
        """Of each phrase: for ARCA each anchor, and for PLAED its one box."""
        if not (found.chances.size and photo.anchors):
            answers = zip(xyxy_to_xywh(found.boxes_xyxy).tolist(), found.scores.tolist(), strict=True)
            return [[Thing(tuple(box), score, None)] for box, score in answers]
        boxes = list(map(tuple, xyxy_to_xywh(photo.anchors.boxes_xyxy[0]).tolist()))
        classes = self.features.detector.classes
        names = [classes[each] if classes and each != NO_CLASS else None for each in photo.anchors.classes[0].tolist()]
        return [list(map(Thing, boxes, chances, names)) for chances in found.chances.astype(float).round(4).tolist()]

    def _material(self, photo: EncodedPhoto, texts: Sequence[str]) -> Material:
        phrases, rows = tokenize(texts, self.features.text.max_tokens), [Row("", "photo", text) for text in texts]
        return Material(
            rows=expressions_of(rows, ["photo"], phrases.tokens, self._subjects(phrases.phrases)),
            photo_of_row=np.zeros(len(texts), int),
            photos=photo.entry,
            words=Words(strings(phrases.vocabulary), self._words.vectors(phrases.vocabulary)),
            anchors=photo.anchors,
            experts=photo.experts,
            states=self._states,
            open_photo=lambda row, long_side: photo.image,
        )

    def _states(self, phrase_ids: Sequence[str]) -> TokenStates:
        assert self._language
        return TokenStates.join(list(self._language.tables(phrase_ids)))


def require_words(phrases: Sequence[str]) -> None:
    for text in phrases:
        if isinstance(text, str) and (len(text) > LONGEST_TEXT or "\0" in text):
            raise ArcaError(f"The phrase {text[:30]!r} has a NUL, or more than {LONGEST_TEXT:,} characters.")
        if not (isinstance(text, str) and WORD.search(text) and split_words(text)):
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
