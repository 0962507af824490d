"""Labelling a folder of photos with a few phrases, each of which is a class."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import torch
from tqdm import tqdm

from arca.cache.errors import ArcaError, listing
from arca.cache.files import PathLike, digest, file_digest
from arca.evaluate.labels.content import Label, LabelledBox, Labels
from arca.evaluate.labels.destination import Destination
from arca.evaluate.labels.journal import Answer, Entry, Journal, Stamp, journal_in
from arca.evaluate.prediction.grounder import Grounder
from arca.evaluate.prediction.outlining import open_segmenter, outline_compressed, segmenter_of
from arca.evaluate.prediction.photos import EncodedPhoto
from arca.evaluate.prediction.phrases import require_words
from arca.evaluate.prediction.results import Grounding
from arca.extract.photos.decoding import UnreadablePhotoError
from arca.extract.photos.finding import list_photos
from arca.extract.runtime.machine import reuse_freed_memory
from arca.train.code_digest import LOADED
from arca.train.runs import WEIGHTS, Run

logger = logging.getLogger(__name__)

COLUMNS = ("image", "text", "bboxes", "scores", "presence")


def label_folder(
    run: Run,
    folder: Path,
    phrases: Sequence[str],
    destination: Destination,
    *,
    min_score: float,
    masks: bool,
    extension: PathLike | None,
    device: torch.device,
) -> None:
    """Label each photo in a folder and below it, except those that an interrupted call has labelled already."""
    _require_classes(phrases)
    stamps = _stamps(folder)
    destination.require_room_for(stamps)
    with journal_in(destination.progress_folder, _job_digest(run, phrases, masks)) as journal:
        pending = {name: stamp for name, stamp in stamps.items() if not journal.has(name, stamp)}
        logger.info(f"{len(stamps):,} photos: {len(stamps) - len(pending):,} labelled before, {len(pending):,} to do.")
        if pending:
            labeller = Labeller(run, phrases, masks, extension, device)
            labeller.add_to(journal, folder, pending, done=len(stamps) - len(pending))
        names = [name for name, stamp in stamps.items() if journal.has(name, stamp)]
        if not names:
            raise ArcaError(f"None of the photos in {folder} can be read.")

        def by_photo() -> Iterator[list[Label]]:
            return (list(_labels(journal[name], phrases, min_score, masks)) for name in names)

        labels = Labels(phrases, COLUMNS, lambda: chain.from_iterable(by_photo()), by_photo)
        destination.write(labels)
        _summarise(labels, len(names), unreadable=len(stamps) - len(names))


class Labeller:
    """The models that turn photos into a journal's entries."""

    def __init__(
        self, run: Run, phrases: Sequence[str], masks: bool, extension: PathLike | None, device: torch.device
    ) -> None:
        reuse_freed_memory()
        self.phrases = phrases
        self.grounder = Grounder(run.path, many_photos=True, extension=extension, device=str(device))
        self.sam = open_segmenter(run, device) if masks else None
        if unknown := self.grounder.unknown_words(phrases):
            logger.warning(f"{run.path} does not know these words: {', '.join(unknown)}.")

    def add_to(self, journal: Journal, folder: Path, photos: Mapping[str, Stamp], done: int) -> None:
        """Label these photos, and name each that cannot be read. The bar starts from `done`."""
        started = time.perf_counter()
        outcomes = self.grounder.map(self._answer, [str(folder / name) for name in photos], self.phrases)
        with closing(outcomes), tqdm(desc="label", total=done + len(photos), initial=done, unit="photo") as bar:
            for (name, stamp), outcome in zip(photos.items(), outcomes, strict=True):
                if isinstance(outcome, UnreadablePhotoError):
                    with bar.external_write_mode():
                        logger.warning(f"Leaving out {outcome}")
                else:
                    journal.add(Entry(name, stamp, *outcome))
                bar.update()
        seconds = time.perf_counter() - started
        logger.info(f"Labelled {len(photos):,} photos in {seconds:.1f} s ({len(photos) / seconds:.2f} photos/s).")

    def _answer(self, photo: EncodedPhoto, groundings: list[Grounding]) -> tuple[tuple[int, int], list[Answer]]:
        """Keep a photo's size and matches. The segmenter sees only photos that have any."""
        boxes_xywh = [match.bbox for found in groundings for match in found.matches]
        masks = outline_compressed(self.sam, photo.image, photo.size, boxes_xywh) if self.sam and boxes_xywh else {}
        return photo.size, [
            Answer([LabelledBox(each.bbox, each.score, masks.get(each.bbox)) for each in found.matches], found.presence)
            for found in groundings
        ]


def _require_classes(phrases: Sequence[str]) -> None:
    require_words(phrases)
    if twice := [phrase for phrase, count in Counter(phrases).items() if count > 1]:
        raise ArcaError(f"The phrase {twice[0]!r} is given twice. Each is a class; put quotation marks around each.")


def _stamps(folder: Path) -> dict[str, Stamp]:
    """List the photos, each with what tells whether its file has changed."""
    if not folder.is_dir():
        raise ArcaError(f"--images {folder} is not a folder.")
    if not (names := list_photos(folder)):
        raise ArcaError(f"There are no photos in {folder}.")
    return {name: _stamp(folder / name) for name in names}


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:  # such as a broken link, which is named when it cannot be read
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _job_digest(run: Run, phrases: Sequence[str], masks: bool) -> str:
    """Digest all that decides a photo's answers: the run, the segmenter, the phrases and arca's own code."""
    run.weights()  # Reading them refuses a run that is unfinished or damaged.
    segmenter = str(segmenter_of(run).identity()) if masks else ""
    models = file_digest(run.path / WEIGHTS), str(run.record.identity()), segmenter
    return digest([*models, digest(phrases), digest(sorted(LOADED.values()))])


def _labels(entry: Entry, phrases: Sequence[str], min_score: float, masks: bool) -> Iterator[Label]:
    for category, (phrase, answer) in enumerate(zip(phrases, entry.answers, strict=True)):
        boxes = [box for box in answer.matches if box.score >= min_score]
        row = {
            "image": entry.name,
            "text": phrase,
            "bboxes": [box.bbox for box in boxes],
            "scores": [box.score for box in boxes],
            "presence": answer.presence,
        }
        yield Label(row | {"segmentation": [box.mask for box in boxes]} if masks else row, entry.size, category, boxes)


def _summarise(labels: Labels, photos: int, unreadable: int) -> None:
    """Log what was found of each class, and any reason to distrust it."""
    boxes, positives, has_presence = Counter[int](), Counter[int](), True
    for label in labels.in_order():
        boxes[label.category] += len(label.boxes)
        positives[label.category] += bool(label.boxes)
        has_presence = label.row["presence"] is not None
    lines = [f"{n} {name!r}: {boxes[n]:,} in {positives[n]:,} photos" for n, name in enumerate(labels.classes)]
    logger.info(f"Boxes by class, in {photos:,} photos:{listing(lines)}")
    if not has_presence:
        logger.warning("This run cannot tell when nothing fits, so it gave its one best guess for every photo.")
    if unreadable:
        logger.warning(f"{unreadable:,} photos could not be read. They are named above, and are not in the labels.")
