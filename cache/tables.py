"""The cache's schema: tables of equally long arrays, each stored under its field's name.

Dimensions, here and throughout the package:
    B  phrases (expressions)     P  photos                K  anchors per photo
    L  tokens per phrase         V  words                 C  channels of a frozen model
    D  width of the head         N  attribute prototypes  M  experts
    G  cells of a grid           T  tokens of all phrases
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from arca.cache.outlines import Outline, decode_outlines
from arca.cache.ragged import Ragged
from arca.cache.settings import ANCHORS, EXPERT, GRID, STATES

TRAIN, VAL = "train", "val"
PADDING = 0
NO_CLASS = NO_OUTLINE = -1
FINGERPRINT_SIDE = 12
COLOURS = ("black", "white", "gray", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "tan")
REGIONS = ("core", "torso", "legs", "head")  # the last three are where a person's would be


def strings(values: Iterable[str]) -> np.ndarray:
    """Make an array of strings of any length."""
    return np.array(list(values), dtype=np.dtypes.StringDType())


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each distinct value, in order of appearance, and each row's number among those."""
    numbers: dict[object, int] = {}
    inverse = np.array([numbers.setdefault(value, len(numbers)) for value in values.tolist()], dtype=np.int64)
    return np.unique(inverse, return_index=True)[1], inverse


def subject_mask(subject_spans: np.ndarray, length: int) -> np.ndarray:
    """Turn [B, 2] spans into a [B, L] mask that is true on each phrase's subject."""
    return (subject_spans[:, :1] <= np.arange(length)) & (np.arange(length) < subject_spans[:, 1:])


@dataclass(frozen=True)
class Table:
    """A set of equally long arrays, which are its columns. A table without rows is false.

    The `LAZY_COLUMNS` may be too large for memory. They are stored as raw float16, so that their rows can be read one
    by one, through a `StoredArray`. A `Ragged` column is stored as two arrays, NAME.counts and NAME.values.
    """

    LAZY_COLUMNS: ClassVar[tuple[str, ...]] = ()

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: np.ndarray | slice) -> Self:
        """Select rows by their numbers, a mask or a slice."""
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in vars(self).values())

    def in_memory(self) -> Self:
        """Return the table with its lazy columns read from their shards."""
        return type(self)(**{name: np.asarray(column) for name, column in vars(self).items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the rows of several tables."""
        return cls(**{name: _join([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store, by name."""
        arrays: dict[str, np.ndarray] = {}
        for name, column in vars(self).items():
            if isinstance(column, Ragged):
                arrays |= {f"{name}.counts": column.counts, f"{name}.values": column.values}
            else:
                arrays[name] = column
        return arrays


def columns_from(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Undo `Table.arrays`."""
    columns: dict[str, Any] = dict(arrays)
    for name in [name.removesuffix(".counts") for name in arrays if name.endswith(".counts")]:
        columns[name] = Ragged(columns.pop(f"{name}.counts"), columns.pop(f"{name}.values"))
    return columns


def _join(columns: Sequence[Any]) -> Any:
    return Ragged.join(columns) if isinstance(columns[0], Ragged) else np.concatenate(columns)


@dataclass(frozen=True)
class Photos(Table):
    """The photo files that the expressions name."""

    names: np.ndarray  # [P] as the annotations give them
    ids: np.ndarray  # [P] from the file's bytes, so a renamed or copied photo keeps its features
    sizes: np.ndarray  # [P, 2] width and height, as displayed
    stamps: np.ndarray  # [P, 4] the file's length, two dates, and whether EXIF applies; these spare hashing it again
    fingerprints: np.ndarray  # [P, 12, 12] int8, which tell near-duplicates


def unknown_fingerprints(photos: int) -> np.ndarray:
    """Make blank fingerprints, for photos whose own were never computed."""
    return np.zeros((photos, FINGERPRINT_SIDE, FINGERPRINT_SIDE), np.int8)


@dataclass(frozen=True)
class Words(Table):
    """The vocabulary. Row `PADDING` is the empty word."""

    words: np.ndarray  # [V]
    vectors: np.ndarray  # [V, C] float32; zeros for a word that the source does not know


@dataclass(frozen=True)
class Expressions(Table):
    """The referring expressions, with one row for each phrase in the order of the annotation files."""

    photos: np.ndarray  # [B] rows of `Photos`, where `is_readable`
    texts: np.ndarray  # [B] as given; empty for a photo that came without phrases
    tokens: np.ndarray  # [B, L] rows of `Words`, padded on the right
    subject_spans: np.ndarray  # [B, 2] the subject's first token, and the one after its last
    splits: np.ndarray  # [B]
    datasets: np.ndarray  # [B]
    boxes_xyxy: np.ndarray  # [B, 4] NaN unless the row has exactly one box
    box_scores: np.ndarray  # [B] NaN unless the row is a prediction; then its best score, or 0 if nothing was found
    several_xyxy: Ragged  # [B] lists of [4], which are empty unless the row has two boxes or more
    lists_nothing: np.ndarray  # [B] whether its `bboxes` is empty, as against not given
    outlines: np.ndarray  # [B] rows of `Outlines`, or NO_OUTLINE

    @property
    def is_readable(self) -> np.ndarray:
        """Whether each row's photo could be decoded.

        One that could not has no row in `Photos`. It is stored as a negative number, which counts from the end of the
        manifest's `unreadable_photos`.
        """
        return self.photos >= 0

    @property
    def has_phrase(self) -> np.ndarray:
        return self.tokens[:, 0] != PADDING

    @property
    def has_true_box(self) -> np.ndarray:
        """Whether each row has exactly one box, which was annotated and not predicted."""
        return ~np.isnan(self.boxes_xyxy[:, 0]) & np.isnan(self.box_scores)

    @property
    def has_no_target(self) -> np.ndarray:
        """Whether each row is annotated as referring to nothing in its photo."""
        return self.lists_nothing & np.isnan(self.box_scores)

    @property
    def has_several_targets(self) -> np.ndarray:
        """Whether each row has two annotated boxes or more."""
        return (self.several_xyxy.counts > 0) & np.isnan(self.box_scores)

    @property
    def is_annotated(self) -> np.ndarray:
        """Whether each row's targets are known, be they none, one or several."""
        return self.has_true_box | self.has_no_target | self.has_several_targets

    @property
    def targets_xyxy(self) -> Ragged:
        """All annotated boxes of each row. The list is also empty where the row is not `is_annotated`."""
        is_single, has_several = self.has_true_box, self.has_several_targets
        counts = self.several_xyxy.counts * has_several + is_single
        boxes_xyxy = self.boxes_xyxy.repeat(counts, 0)
        boxes_xyxy[has_several.repeat(counts)] = self.several_xyxy[has_several].values
        return Ragged(counts, boxes_xyxy)

    def cut_to(self, limit: int) -> Self:
        """Keep the first `limit` words of each phrase, or all for 0. A subject beyond them becomes the whole phrase."""
        if not 0 < limit < self.tokens.shape[1]:
            return self
        spans = np.where(self.subject_spans[:, :1] < limit, self.subject_spans.clip(max=limit), (0, limit))
        return replace(self, tokens=self.tokens[:, :limit], subject_spans=spans)


@dataclass(frozen=True)
class Outlines(Table):
    """The annotated outlines. Phrases about the same objects share a row."""

    segmentations: np.ndarray  # JSON text

    def of(self, rows: Expressions) -> list[list[Outline]]:
        """Return each row's outlines, whose union is its mask. The list is empty where none is kept."""
        numbers = rows.outlines.tolist()
        decoded = {number: decode_outlines(self.segmentations[number]) for number in set(numbers) - {NO_OUTLINE}}
        return [decoded.get(number, []) for number in numbers]


@dataclass(frozen=True)
class Features(Table):
    """The output of a frozen model. The first column tells to which photo or phrase each row belongs."""

    @property
    def ids(self) -> np.ndarray:
        return next(iter(vars(self).values()))


@dataclass(frozen=True)
class AnchorFeatures(Features):
    """A feature vector for each anchor of each photo, which is all that most experts store."""

    LAZY_COLUMNS: ClassVar[tuple[str, ...]] = ("features",)

    photo_ids: np.ndarray  # [P]
    features: np.ndarray  # [P, K, C] float16


@dataclass(frozen=True)
class Anchors(AnchorFeatures):
    """Each photo's anchors, which are the detector's K best candidate boxes, with their features."""

    LAZY_COLUMNS = ("features", "colours")

    boxes_xyxy: np.ndarray  # [P, K, 4]
    objectness: np.ndarray  # [P, K] from 0 to 1
    classes: np.ndarray  # [P, K] positions in `DetectorSettings.classes`, or NO_CLASS
    colours: np.ndarray  # [P, K, REGIONS, COLOURS] float16, each colour's share of a region of the box


@dataclass(frozen=True)
class Grids(AnchorFeatures):
    """An expert's anchor features together with its whole feature map, in equal cells that tile the photo."""

    LAZY_COLUMNS = ("features", "cells")

    cells: np.ndarray  # [P, rows, columns, C] float16


@dataclass(frozen=True)
class TokenStates(Features):
    """A language model's hidden states. Each phrase has a row for [CLS], and then one for each word."""

    LAZY_COLUMNS = ("states",)

    phrases: np.ndarray  # [T] at [CLS], the `phrase_id`; empty at words
    states: np.ndarray  # [T, C] float16


def phrase_id(words: Iterable[str]) -> str:
    """Join a phrase's words into the key under which its token states are stored."""
    return " ".join(filter(None, words))


def table_under(key: str) -> type[Features]:
    """Return the type of table that is stored under a key of the manifest's `features`."""
    return {ANCHORS: Anchors, EXPERT: AnchorFeatures, GRID: Grids, STATES: TokenStates}[key.partition("-")[0]]
