"""`Grounder`, which applies a run to new photos and phrases.

Both go through extraction's own code, so it picks the boxes that `label` would pick from a cache.
"""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any, overload

import numpy as np

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.cache.tables import Anchors, Photos, strings
from arca.evaluate.prediction.encoding import decoded_side, encode_photos, keys_of
from arca.evaluate.prediction.outlining import open_segmenter, outline
from arca.evaluate.prediction.photos import DecodedPhoto, EncodedPhoto, Photo, RawPhoto, Snapshot, is_many
from arca.evaluate.prediction.phrases import EncodedPhrases, PhraseEncoder
from arca.evaluate.prediction.results import Grounding, to_groundings
from arca.evaluate.prediction.streams import map_in_batches
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.models import naming_all_missing
from arca.extract.photos.decoding import UnreadablePhotoError
from arca.extract.runtime.devices import pick_device
from arca.extract.runtime.machine import Cores
from arca.train.data.examples import EncodedRows
from arca.train.model.interface import ground
from arca.train.runs import Run

PHOTOS_AT_ONCE = 8  # for each worker. The head takes hardly longer for them than for one
BATCH_BYTES = 2**24  # of files or frames, as several batches wait for each worker
Held = Snapshot | EncodedPhoto | UnreadablePhotoError


class Grounder:
    """A run with its frozen models, loaded once, that finds what phrases refer to in photos.

    Call it with a photo and a phrase for a `Grounding`, or with a list of phrases for a list. With an iterable of
    photos, it gives an iterator of such answers. Threads may share it.

    With `masks`, the best guess and the matches are outlined. The frozen models are laid out for one photo at a time
    on all cores, or with `many_photos` for a photo on each core. The other layout is loaded if it is ever needed.
    With `lazy`, neither is loaded until then, which suits photos that are encoded already.
    """

    def __init__(
        self,
        run: PathLike,
        *,
        masks: bool = False,
        many_photos: bool = False,
        lazy: bool = False,
        extension: PathLike | None = None,
        device: str | None = None,
    ) -> None:
        loaded_run = Run(run)
        self.device = pick_device(device)
        self.features = loaded_run.models()
        self._record = loaded_run.record
        self._method = loaded_run.record.method
        self._long_side = decoded_side(self.features, self._method.photo_side)
        self._for_one, self._for_many = Cores.for_one_photo(), Cores.for_many_photos()
        self._encoders: dict[Cores, PhotoEncoder] = {}
        self._loading_lock = threading.Lock()
        self._per_thread = threading.local()
        with naming_all_missing(self.features):
            self.model = loaded_run.load_model(self.device, extension)
            self._encode_phrases = PhraseEncoder(loaded_run, self.device)
            if not lazy:
                self._encoder(self._for_many if many_photos else self._for_one)
        self._sam = open_segmenter(loaded_run, self.device) if masks else None

    @overload
    def __call__(self, photo: Photo, phrases: str) -> Grounding: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, photo: Photo, phrases: Sequence[str]) -> list[Grounding]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, photo: Iterable[Photo], phrases: str) -> Iterator[Grounding]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, photo: Iterable[Photo], phrases: Sequence[str]) -> Iterator[list[Grounding]]: ...
    def __call__(self, photo: Any, phrases: str | Sequence[str]) -> Any:
        is_one_phrase = isinstance(phrases, str)
        texts = [phrases] if isinstance(phrases, str) else list(phrases)
        if is_many(photo):
            return _raising(self.map(lambda _, found: found[0] if is_one_phrase else found, photo, texts))
        if not texts:
            return []
        encoded_phrases = self._encode_phrases(texts)
        self._encode_phrases.warn_of_cuts(texts)
        (found,) = self._ground([self.encode(photo)], encoded_phrases)
        return found[0] if is_one_phrase else found

    def map[Kept](
        self,
        function: Callable[[EncodedPhoto, list[Grounding]], Kept],
        photos: Iterable[Photo],
        phrases: Sequence[str],
    ) -> Generator[Kept | UnreadablePhotoError]:
        """Yield `function(photo, groundings)` for each photo, in order, computing on all cores and little ahead.

        A photo that cannot be read gives its error in place of a result, so that the others go on.
        """
        texts = [phrases] if isinstance(phrases, str) else list(phrases)
        if not (is_many(photos) and texts):
            raise ArcaError("Give an iterable of photos, and at least one phrase.")
        encoded_phrases = self._encode_phrases(texts)
        self._encode_phrases.warn_of_cuts(encoded_phrases.texts)
        self._encoder(self._for_many)

        def work(batch: list[Held]) -> list[Kept | UnreadablePhotoError]:
            outcomes = self._encode_batch(batch)
            readable = [each for each in outcomes if isinstance(each, EncodedPhoto)]
            answers = iter(self._ground(readable, encoded_phrases) if readable else ())
            return [function(each, next(answers)) if isinstance(each, EncodedPhoto) else each for each in outcomes]

        size = self._batch_size(photos)

        def is_full(batch: list[Held]) -> bool:
            return len(batch) == size or sum(each.nbytes for each in batch if isinstance(each, Snapshot)) > BATCH_BYTES

        return map_in_batches(work, map(self._hold, photos), self._for_many, is_full)

    def answer(self, photo: RawPhoto, phrases: Sequence[str]) -> list[Grounding]:
        """Answer as `predict` does, for a server that calls this from a thread on each core.

        It takes one worker's share of the cores, remembers no photo and logs no phrase.
        """
        encoded_phrases = self._encode_phrases(phrases)
        (encoded,) = self._encode([Snapshot.of(photo).decoded("0", self._long_side)], self._for_many)
        (groundings,) = self._ground([encoded], encoded_phrases)
        return self.with_masks(encoded, groundings) if self._sam else groundings

    def encode(self, photo: Photo) -> EncodedPhoto:
        """Run the frozen vision models on a photo, which is the slow part of a call.

        Each thread's last photo is remembered by its content, so few callers need this.
        """
        if isinstance(photo, EncodedPhoto):
            return self._completed(photo)
        snapshot = Snapshot.of(photo)
        photo_id = snapshot.photo_id()
        last: EncodedPhoto | None = getattr(self._per_thread, "last", None)
        if not (last and last.entry.ids[0] == photo_id):
            (self._per_thread.last,) = self._encode([snapshot.decoded(photo_id, self._long_side)], self._for_one)
        return self._per_thread.last

    def unknown_words(self, phrases: Sequence[str]) -> list[str]:
        """List the words of these phrases that the run cannot know. It needs no photo."""
        return list(dict.fromkeys(chain.from_iterable(self._encode_phrases(phrases).unknown_words)))

    def with_masks(self, photo: Photo, groundings: Sequence[Grounding], top: int = 1) -> list[Grounding]:
        """Outline the related objects too, and the alternatives up to `top` boxes in all."""
        if not self._sam:
            raise ArcaError("This Grounder has no segmenter. Make it with masks=True.")
        others = [each for found in groundings for each in (found.related, *found.alternatives[: top - 1]) if each]
        encoding = self.encode(photo).for_masks
        assert encoding
        masks = outline(self._sam, encoding, (each.bbox for each in others))
        return [found.with_masks(masks) for found in groundings]

    def _batch_size(self, photos: Iterable[Photo]) -> int:
        """Batch photos only where that leaves no core idle, keeps no live source waiting and piles up no masks."""
        if self._sam or not isinstance(photos, Sized):
            return 1
        return max(1, min(PHOTOS_AT_ONCE, len(photos) // (4 * self._for_many.workers)))

    def _hold(self, photo: Photo) -> Held:
        try:
            return photo if isinstance(photo, EncodedPhoto) else Snapshot.of(photo)
        except UnreadablePhotoError as error:
            return error

    def _encode_batch(self, batch: Sequence[Held]) -> list[EncodedPhoto | UnreadablePhotoError]:
        outcomes: list[Any] = list(batch)
        decoded = {}
        for place, each in enumerate(batch):
            if isinstance(each, EncodedPhoto):
                outcomes[place] = self._completed(each)
            elif isinstance(each, Snapshot):
                try:
                    decoded[place] = each.decoded(str(place), self._long_side)
                except UnreadablePhotoError as error:
                    outcomes[place] = error
        for place, encoded in zip(decoded, self._encode(list(decoded.values()), self._for_many), strict=True):
            outcomes[place] = encoded
        return outcomes

    def _encoder(self, cores: Cores) -> PhotoEncoder | None:
        """Return the frozen vision models as laid out for these cores. A fine-tuned run has none."""
        if self._method.fine_tunes:
            return None
        cores = cores if self.device.type == "cpu" else self._for_one  # a GPU has one layout
        with self._loading_lock:
            if cores not in self._encoders:
                self._encoders[cores] = PhotoEncoder(self.features, [keys_of(self.features)], str(self.device), cores)
            return self._encoders[cores]

    def _encode(self, photos: Sequence[DecodedPhoto], cores: Cores) -> Iterator[EncodedPhoto]:
        return map(self._completed, encode_photos(photos, self.features, self._encoder(cores) if photos else None))

    def _completed(self, photo: EncodedPhoto) -> EncodedPhoto:
        """Check that a photo has this run's features, and add the segmenter's if they are needed."""
        if photo.features != self.features or not (photo.anchors or self._method.fine_tunes):
            raise ArcaError("This photo was encoded for a run with other frozen models. Encode it again.")
        if self._sam and not photo.for_masks:
            return replace(photo, for_masks=self._sam.encode(photo.image, photo.size))
        return photo

    def _ground(self, photos: Sequence[EncodedPhoto], phrases: EncodedPhrases) -> list[list[Grounding]]:
        """Answer every phrase on every photo, in one pass of the head."""
        rows = _pair(photos, phrases)
        examples = self._method.examples(rows, self._record.vocabulary, self.device)
        groundings = to_groundings(ground(self.model, examples), rows.texts, examples.subject_spans, self.features)
        answers = []
        for photo in photos:
            own = zip(islice(groundings, len(phrases.texts)), phrases.unknown_words, strict=True)
            answers.append(self._outlined(photo, [replace(found, unknown_words=words) for found, words in own]))
        return answers

    def _outlined(self, photo: EncodedPhoto, groundings: list[Grounding]) -> list[Grounding]:
        if not (self._sam and photo.for_masks):
            return groundings
        boxes_xywh = (each.bbox for found in groundings for each in (found, *found.matches))
        masks = outline(self._sam, photo.for_masks, boxes_xywh)
        return [found.with_masks(masks) for found in groundings]


def _pair(photos: Sequence[EncodedPhoto], phrases: EncodedPhrases) -> EncodedRows:
    """Make a row of each phrase on each photo, photo by photo."""
    photo_of_row, phrase_of_row = np.indices((len(photos), len(phrases.texts))).reshape(2, -1)
    anchors = [each.anchors for each in photos if each.anchors]
    return EncodedRows(
        texts=strings(phrases.texts)[phrase_of_row],
        tokens=phrases.tokens[phrase_of_row],
        subject_spans=phrases.subject_spans[phrase_of_row],
        photo_of_row=photo_of_row,
        photos=Photos.join([each.entry for each in photos]),
        words=phrases.words,
        anchors=Anchors.join(anchors) if anchors else None,
        experts=[type(tables[0]).join(tables) for tables in zip(*(each.experts for each in photos), strict=True)],
        states=lambda phrase_ids: phrases.states(tuple(phrase_ids)),
        open_photo=lambda row, long_side: photos[row].image,
    )


def _raising[Kept](outcomes: Generator[Kept | UnreadablePhotoError]) -> Iterator[Kept]:
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, UnreadablePhotoError):
                raise outcome
            yield outcome
