"""From a user's file to the examples that are learned from. All that can be checked is, before any model loads."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from arca.cache.boxes import fit_into_photo, iou, xywh_to_xyxy
from arca.cache.errors import ArcaError, listing
from arca.cache.files import digest
from arca.cache.settings import ExamplePhoto, Examples
from arca.cache.tables import Photos, distinct
from arca.extract.annotations import Row
from arca.extract.annotations.true_boxes import align_boxes
from arca.extract.examples.formats import YAML_SUFFIXES, Mark, Marks, read_export, read_rows
from arca.extract.examples.locating import locate_marks
from arca.extract.photos.decoding import load_surveyed
from arca.extract.photos.survey import stamp_photos, survey_photos
from arca.extract.text.vocabulary import PLACEHOLDER, names_of

logger = logging.getLogger(__name__)

SMALLEST_SIDE = 3  # pixels: a smaller box is a slip of the mouse
TIE_BREAK = 0.025  # pixels, which keep a half from being rounded either way
SAME_THING_IOU = 0.9
FEW, MOST = 3, 20  # examples of a class


@dataclass(frozen=True)
class ExampleSet:
    """The examples, in an order that depends on neither their file's format nor its order."""

    names: tuple[str, ...]  # of the classes
    photos: Photos  # whose names are whole paths
    photo_numbers: np.ndarray  # [examples]
    classes: np.ndarray  # [examples]
    boxes_xyxy: np.ndarray  # [examples, 4] as fractions of the photo

    def load(self, photo: int, long_side: int) -> Image.Image:
        return load_surveyed(self.photos, photo, Path(), long_side)

    def on_photo(self, photo: int) -> np.ndarray:
        """Return the numbers of a photo's examples."""
        return np.flatnonzero(self.photo_numbers == photo)

    def extents(self) -> np.ndarray:
        """Return the side of a square of each example's area, as a share of its photo's long side."""
        sizes = self.photos.sizes[self.photo_numbers]
        return np.sqrt(((self.boxes_xyxy[:, 2:] - self.boxes_xyxy[:, :2]) * sizes).prod(1)) / sizes.max(1)

    def record(self) -> Examples:
        """Describe the examples as a cache and a run keep them."""
        ids = self.photos.ids[self.photo_numbers].tolist()
        lines = map(str, zip(ids, self.classes.tolist(), self.boxes_xyxy.tolist(), strict=True))
        photos = zip(self.photos.ids.tolist(), self.photos.fingerprints, strict=True)
        return Examples(
            sha256=digest([*self.names, *lines]),
            boxes=dict(zip(self.names, np.bincount(self.classes).tolist(), strict=True)),
            photos=tuple(ExamplePhoto(id=photo_id, fingerprint=each.tobytes().hex()) for photo_id, each in photos),
        )


@contextmanager
def open_examples(path: Path, images: Path) -> Iterator[ExampleSet]:
    """Read and check the examples in a file, a folder or a ZIP archive. An archive's photos last as long as this."""
    if not path.exists():
        raise ArcaError(f"--examples {path} does not exist.")
    with TemporaryDirectory(prefix="arca-examples-") as scratch:
        source = _unpacked(path, Path(scratch, path.name)) if path.is_file() and path.suffix.lower() == ".zip" else path
        try:
            examples = _choose(_read(source, images), path)
        except ArcaError as error:
            raise ArcaError(str(error).replace(str(source), str(path))) from None
        yield examples


def _unpacked(archive: Path, folder: Path) -> Path:
    try:
        shutil.unpack_archive(archive, folder, "zip")  # which skips any member that would land outside the folder
    except Exception as error:  # a damaged archive can fail in any way
        raise ArcaError(f"{archive} cannot be unpacked: {error}") from error
    folder.mkdir(exist_ok=True)
    return folder


def _read(source: Path, images: Path) -> Marks:
    """Read the marks, with their photos' whole paths. An export's own photos come first, as Roboflow alters them."""
    if export := read_export(source):
        has_photos = source.is_dir() or source.name == "_annotations.coco.json" or source.suffix in YAML_SUFFIXES
        own = [source if source.is_dir() else source.parent] * has_photos
        return export._replace(marks=locate_marks(export.marks, [*own, images]))
    rows = read_rows(source, images)
    return rows._replace(marks=[mark._replace(image=str(images / mark.image)) for mark in rows.marks])


def _choose(read: Marks, path: Path) -> ExampleSet:
    """Keep the usable examples, each once."""
    if not read.marks:
        raise ArcaError(f"{path} has no boxes. Draw about five for each class.")
    spellings = _spellings(read.marks)
    photos = _survey(read.marks)
    rows = align_boxes(_usable_rows(read.marks, photos), photos)
    names = sorted({spellings[row.text or ""] for row in rows})
    _check_classes(names, spellings, read.names)

    row_of = {name: number for number, name in enumerate(photos.names.tolist())}
    photo_rows = np.array([row_of[row.image] for row in rows])
    sizes = photos.sizes[photo_rows]
    # Whole pixels, so that the way in which a format writes fractions makes no difference.
    in_pixels = fit_into_photo(np.round(xywh_to_xyxy(np.array([row.bbox for row in rows])) + TIE_BREAK), sizes)
    classes = np.array([names.index(spellings[row.text or ""]) for row in rows])
    id_ranks = np.unique(photos.ids.tolist(), return_inverse=True)[1][photo_rows]  # copies of a photo share one
    order = np.lexsort([classes, *in_pixels.T, id_ranks])
    order = _within_limit(_without_repeats(order, id_ranks, in_pixels, classes, rows), classes, names)
    first_rows, photo_numbers = distinct(id_ranks[order])
    boxes_xyxy = (in_pixels / np.tile(sizes, 2)).astype(np.float32)
    return ExampleSet(
        tuple(names), photos.take(photo_rows[order][first_rows]), photo_numbers, classes[order], boxes_xyxy[order]
    )


def _spoken(name: str) -> str:
    """Return a class's name as a phrase would have it."""
    return names_of(name)[0]


def _spellings(marks: Sequence[Mark]) -> dict[str, str]:
    """Map each class's name to one spelling, so that "Red_Cell" and "red cell" are one class."""
    if unnamed := [f"{mark.origin}: '{mark.name}'" for mark in marks if PLACEHOLDER.fullmatch(mark.name.strip())]:
        raise ArcaError(f"Name each class in the words that a phrase would use for it.{listing(unnamed)}")
    by_letters, by_words = defaultdict(set), defaultdict(set)
    for name in {mark.name for mark in marks}:
        by_letters[" ".join(name.casefold().replace("_", " ").replace("-", " ").split())].add(name)
    spellings = {name: " ".join(min(names).split()) for names in by_letters.values() for name in names}
    for name in spellings.values():
        by_words[_spoken(name)].add(name)
    if alike := [" and ".join(map(repr, sorted(names))) for names in by_words.values() if len(names) > 1]:
        raise ArcaError(f"No phrase could tell these classes apart. Rename them, or make them one.{listing(alike)}")
    return spellings


def _survey(marks: Sequence[Mark]) -> Photos:
    stamps = stamp_photos([Row(mark.origin, mark.image, None) for mark in marks], Path())
    photos, problems = survey_photos(stamps, Path())
    if problems:
        raise ArcaError(f"Some of the examples' photos cannot be decoded.{listing(list(problems.values()))}")
    return photos


def _usable_rows(marks: Sequence[Mark], photos: Photos) -> list[Row]:
    """Make a row in pixels of each mark that is large enough."""
    sizes = dict(zip(photos.names.tolist(), map(tuple, photos.sizes.tolist()), strict=True))
    rows, slips = [], []
    for mark in marks:
        size = sizes[mark.image] if mark.in_fractions else mark.photo_size
        x, y, width, height = np.multiply(mark.bbox, 2 * sizes[mark.image] if mark.in_fractions else 1).tolist()
        right, bottom = size or sizes[mark.image]
        is_outside = x >= right or y >= bottom or x + width <= 0 or y + height <= 0  # which `align_boxes` refuses
        visible = min(x + width, right) - max(x, 0), min(y + height, bottom) - max(y, 0)
        if min((width, height) if is_outside else visible) >= SMALLEST_SIDE:
            rows.append(Row(mark.origin, mark.image, mark.name, (x, y, width, height), photo_size=size))
        else:
            slips.append(f"{mark.origin}: '{mark.name}' is {width:g} x {height:g}")
    if slips:
        logger.warning(f"These examples are under {SMALLEST_SIDE} pixels across, and are left out.{listing(slips)}")
    return rows


def _check_classes(names: Sequence[str], spellings: dict[str, str], declared: Sequence[str]) -> None:
    """Refuse a class whose boxes are all unusable, and warn of one that has none. Tools list unused ones too."""
    if lost := sorted(set(spellings.values()) - set(names)):
        raise ArcaError(f"These classes have no usable example. Draw their boxes again.{listing(lost)}")
    spoken = set(map(_spoken, names))
    if undrawn := sorted({name for name in declared if _spoken(name) not in spoken}):
        logger.warning(f"These classes have no example box, and will not be found.{listing(undrawn)}")


def _without_repeats(
    order: np.ndarray, photo_ids: np.ndarray, boxes_xyxy: np.ndarray, classes: np.ndarray, rows: Sequence[Row]
) -> np.ndarray:
    """Drop each box that repeats an earlier one. One thing under two names is an error."""
    kept, clashes = [], []
    for same_photo in np.split(order, np.flatnonzero(photo_ids[order[1:]] != photo_ids[order[:-1]]) + 1):
        is_repeat = np.tril(iou(boxes_xyxy[same_photo, None], boxes_xyxy[same_photo]) > SAME_THING_IOU, -1)
        kept.append(same_photo[~is_repeat.any(1)])
        for pair in same_photo[np.argwhere(is_repeat)].tolist():
            if classes[pair[0]] != classes[pair[1]]:
                clashes.append(" and ".join(f"'{rows[each].text}' ({rows[each].origin})" for each in pair))
    if clashes:
        raise ArcaError(f"The same thing is an example of two classes. Give each box one.{listing(clashes)}")
    return np.concatenate(kept)


def _within_limit(order: np.ndarray, classes: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Keep at most `MOST` examples of each class, from as many photos as may be, and warn of a class with few."""
    counts = np.bincount(classes[order])
    if few := [f"'{name}' has {count}" for name, count in zip(names, counts, strict=True) if count < FEW]:
        logger.warning(f"These classes have too few examples to be found well. Draw about five.{listing(few)}")
    if counts.max() > MOST:
        logger.info(f"Using {MOST} examples of each class that has more.")
    spread = [np.linspace(0, count - 1, min(count, MOST)).round().astype(int) for count in counts.tolist()]
    places = [np.flatnonzero(classes[order] == number)[some] for number, some in enumerate(spread)]
    return order[np.sort(np.concatenate(places))]
