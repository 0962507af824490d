"""`Grounder`, which applies a run to new photos and phrases.

Both go through extraction's own code, so it picks the boxes that `label` would pick from a cache.
"""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import overload

import numpy as np
from PIL import Image, ImageFile

from arca.cache import ArcaError
from arca.cache.files import PathLike, digest
from arca.cache.settings import ANCHORS, FeatureSettings
from arca.cache.tables import AnchorFeatures, Anchors, Photos, TokenStates, Words, strings, unknown_fingerprints
from arca.evaluate.prediction.export import PARSER_FOLDER
from arca.evaluate.prediction.results import Grounding, to_groundings
from arca.extract.annotations.rows import LONGEST_TEXT
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.models import naming_all_missing
from arca.extract.photos.decoding import DECODED_SIDE, Decoded, as_displayed, decode, reading
from arca.extract.runtime.devices import pick_device
from arca.extract.runtime.machine import Cores, count_cores
from arca.extract.text import vectors
from arca.extract.text.spans import SubjectFinder
from arca.extract.text.tokens import WORD, split_words, tokenize
from arca.extract.text.unknown import UnknownWords
from arca.extract.text.vocabulary import all_words
from arca.train.data.examples import EncodedRows
from arca.train.model.interface import ground
from arca.train.runs import Run

logger = logging.getLogger(__name__)

UNNAMED = "The image"
PILLOW_LOCK = threading.Lock()  # threads may share an image, and Pillow decodes it on first use


@dataclass(frozen=True)
class EncodedPhoto:
    """A photo with the frozen models' features for it. A `Grounder` takes it in place of the photo."""

    image: Image.Image  # as displayed; of a large JPEG, a smaller copy
    size: tuple[int, int]  # the photo's own width and height
    entry: Photos  # the one row that a cache would hold for it
    anchors: Anchors | None  # None for a fine-tuned run, which has no frozen models
    experts: Sequence[AnchorFeatures]
    features: FeatureSettings


Photo = PathLike | Image.Image | np.ndarray | EncodedPhoto


class Grounder:
    """A run with its frozen models, loaded once, that finds what phrases refer to in photos.

    Call it with a photo and a phrase for a `Grounding`, or with a list of phrases for a list. Threads may share it.
    """

    def __init__(self, run: PathLike, *, extension: PathLike | None = None, device: str | None = None) -> None:
        loaded_run = Run(run)
        self.device = pick_device(device)
        self.features = loaded_run.models()
        self._record = loaded_run.record
        self._method = loaded_run.record.method
        self._keys = [ANCHORS, *(each.key for each in self.features.experts)]
        parser = loaded_run.path / PARSER_FOLDER
        self._encoder = None
        with naming_all_missing(self.features):
            self.model = loaded_run.load_model(self.device, extension)
            self._subjects = SubjectFinder(self.features.text.spans, parser if parser.is_dir() else None)
            self._words = vectors.load_words(self.features.text)
            if not self._method.fine_tunes:
                self._encoder = PhotoEncoder(self.features, [self._keys], str(self.device), Cores(1, count_cores()))
        trained_on = all_words(self.features.detector.classes).union(
            self._record.train_phrase_words, self._record.vocabulary
        )
        self._unknown_among = UnknownWords(self.features.text, self._words, trained_on)
        self._language = None
        if self._method.reads_states:
            from arca.extract.text.language_model import LanguageModel  # transformers takes seconds to load

            self._language = LanguageModel(self.features.text, self.device)
        self._long_side = max(self._method.photo_side or self.features.detector.size, DECODED_SIDE)
        self._per_thread = threading.local()
        self._parser_lock = threading.Lock()

    @overload
    def __call__(self, photo: Photo, phrases: str) -> Grounding: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, photo: Photo, phrases: Sequence[str]) -> list[Grounding]: ...
    def __call__(self, photo: Photo, phrases: str | Sequence[str]) -> Grounding | list[Grounding]:
        if isinstance(phrases, str):
            return self(photo, [phrases])[0]
        phrases = list(phrases)
        require_words(phrases)
        limit = self._record.max_words
        for text in phrases:
            if limit and (unread := " ".join(split_words(text, self.features.text.by_dictionary)[limit:])):
                logger.warning(f"A phrase is cut, as this run reads only {limit} words. It ignores: {unread}")
        return self._ground(self.encode(photo), phrases) if phrases else []

    def encode(self, photo: Photo) -> EncodedPhoto:
        """Run the frozen vision models on a photo, which is the slow part of a call.

        Each thread's last photo is remembered by its content, so few callers need this.
        """
        if not isinstance(photo, str | os.PathLike | Image.Image | np.ndarray | EncodedPhoto):
            raise ArcaError(f"A photo should be a path, a PIL image or an array, not {type(photo).__name__}.")
        if isinstance(photo, EncodedPhoto):
            if photo.features != self.features or (self._encoder and not photo.anchors):
                raise ArcaError("This photo was encoded for a run with other frozen models. Encode it again.")
            return photo
        if isinstance(photo, np.ndarray):
            return self._encode_pixels(as_displayed(_from_array(photo)))
        if not isinstance(photo, Image.Image):
            with reading(photo):
                content = Path(photo).read_bytes()
            return self._encode_file(str(photo), content)
        with PILLOW_LOCK, reading(UNNAMED):
            source = _unread_file(photo) or as_displayed(photo)
        return self._encode_file(UNNAMED, source) if isinstance(source, bytes) else self._encode_pixels(source)

    def _encode_file(self, name: str, content: bytes) -> EncodedPhoto:
        return self._encode(name, digest([content]), lambda: decode(BytesIO(content), self._long_side))

    def _encode_pixels(self, image: Image.Image) -> EncodedPhoto:
        if not min(image.size):
            raise ArcaError("The image has no pixels.")
        return self._encode(UNNAMED, digest([str(image.size), image.tobytes()]), lambda: Decoded(image, image.size, ""))

    def _encode(self, name: str, photo_id: str, decoded: Callable[[], Decoded]) -> EncodedPhoto:
        """Decode and encode a photo, unless it is this thread's last one."""
        last: EncodedPhoto | None = getattr(self._per_thread, "last", None)
        if last and last.entry.ids[0] == photo_id:
            return last
        with reading(name):
            image, size, _ = decoded()
        names, ids = strings([ascii(name)]), strings([photo_id])
        photos = Photos(names, ids, np.array([size]), stamps=np.zeros((1, 0)), fingerprints=unknown_fingerprints(1))
        tables = self._encoder(self._keys, photos, [image]) if self._encoder else {}
        anchors = tables.pop(ANCHORS, None)
        assert anchors is None or isinstance(anchors, Anchors)
        self._per_thread.last = EncodedPhoto(image, size, photos, anchors, list(tables.values()), self.features)
        return self._per_thread.last

    def _ground(self, photo: EncodedPhoto, texts: Sequence[str]) -> list[Grounding]:
        rows = self._encode_phrases(photo, texts)
        examples = self._method.examples(rows, self._record.vocabulary, self.device)
        groundings = to_groundings(ground(self.model, examples), texts, examples.subject_spans, self.features)
        unknown = self._unknown_among(rows.words)
        return [
            replace(found, unknown_words=tuple(dict.fromkeys(word for word in words if word in unknown)))
            for found, words in zip(groundings, rows.words.words[rows.tokens].tolist(), strict=True)
        ]

    def _encode_phrases(self, photo: EncodedPhoto, texts: Sequence[str]) -> EncodedRows:
        phrases = tokenize(texts, self.features.text.max_tokens, by_dictionary=self.features.text.by_dictionary)
        with self._parser_lock:
            subject_spans = self._subjects(phrases.phrases)
        return EncodedRows(
            texts=strings(texts),
            tokens=phrases.tokens,
            subject_spans=subject_spans,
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
    """Refuse a phrase that has no word, is too long, or is not valid text."""
    for text in phrases:
        if isinstance(text, str) and (len(text) > LONGEST_TEXT or "\0" in text):
            raise ArcaError(f"The phrase {text[:30]!r} has a NUL, or more than {LONGEST_TEXT:,} characters.")
        if not (isinstance(text, str) and WORD.search(text) and split_words(text)):
            raise ArcaError(f"The phrase {text!r} has no word in it.")
        if text.encode(errors="replace").decode() != text:
            raise ArcaError(f"The phrase {text!a} is not UTF-8.")


def _unread_file(image: Image.Image) -> bytes | None:
    """Return the file behind an image that is just as `Image.open` gave it, or None for any other image.

    Decoding that file here gives exactly the pixels that its path would give.
    """
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and image.fp) or image.tell() or image.decoderconfig:
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    content = image.fp.read()
    image.fp.seek(position)
    return content


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = (255 * array).round().astype(np.uint8)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)] or not array.size:
        raise ArcaError(
            "An array should be height x width x 3 in RGB, as uint8 or as floats from 0 to 1. "
            f"This one is {' x '.join(map(str, array.shape))}, as {array.dtype}."
        )
    return Image.fromarray(array)
