"""Telling a file's split and data set from its name. A val row taken for train would leak, so doubt is an error."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.tables import TRAIN, VAL
from arca.extract.annotations.rows import NO_SPLIT, SPELLINGS, Fields, Row

PUBLISHED_SPLIT = re.compile(r"(?<![a-z])(trainval|train|val|test[abc]?)(?:idation)?(?![a-z])")
SPLIT_WORDS = {
    **{name: name for name in (TRAIN, VAL, "test")},
    **SPELLINGS,
    "trainval": TRAIN,
    "valid": VAL,
    "testing": "test",
}
# These give way to any other word for a split, so eval_test is test.
LESSER_SPLIT_WORDS = dict.fromkeys(["dev", "devel", "eval", "evaluation", "heldout", "holdout"], VAL)
DATASETS = {  # patterns for what the peers call them, in a name whose words are joined by _
    r"(refcoco_?g|gref)_umd": ("refcocog", "umd"),
    r"refcoco_?g_google|gref": ("refcocog", "google"),
    r"refcoco_?g": ("refcocog", ""),
    r"(refcoco|unc)_?(\+|plus|p)": ("refcoco+", ""),
    r"refcoco|unc": ("refcoco", ""),
    **{name: (name, "") for name in ("grefcoco", "refclef", "referit", "flickr")},
}
SCHEME = re.compile(r"(?<![a-z])(unc|umd|google|berkeley)(?![a-z])")
NOT_FROM_COCO = {"refclef", "referit", "flickr"}

METADATA = "metadata"  # Hugging Face's name for the file in each split's folder


def published_split(path: Path) -> str:
    """Return the one split in a published file's name, such as val in refcoco_val.pth, or raise an error.

    This is stricter than `splits_in`. It knows only the data sets' own words, and keeps trainval apart from train.
    """
    splits = set(PUBLISHED_SPLIT.findall(path.stem.lower()))
    if len(splits) != 1:
        raise ArcaError(f"{path} should have its one split in its name, as refcoco_val{path.suffix} does. Rename it.")
    return splits.pop()


def splits_in(name: str) -> set[str]:
    """Return the splits that a user's name mentions, as do val, dogs_train, captions_val2017 and myTestSet."""
    words = re.findall("[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
    stems = [re.sub("(data)?(set|split)?$", "", word) for word in words]
    stems += [word + "out" for word, after in pairwise(words) if after == "out"]
    found = [{known[stem] for stem in stems if stem in known} for known in (SPLIT_WORDS, LESSER_SPLIT_WORDS)]
    return found[0] or found[1]


def dataset_of(path: Path, *, by_folder: bool = False) -> Fields:
    """Return the data set and split scheme that a file is named for. An unknown one is called as the file is.

    Some formats have the same file names in every data set. Those go `by_folder`: the nearest with a known name.
    """
    path = _absolute(path)
    folders = [folder.name for folder in path.parents if folder.name != "data"]
    stem = _words(PUBLISHED_SPLIT.sub("", path.stem.lower()))
    for name in [stem, *map(_words, folders[:3])] if by_folder or not stem else [stem]:
        for pattern, (dataset, scheme) in DATASETS.items():
            if re.search(f"(?<![a-z])({pattern})(?![a-z])", name):
                return {"dataset": dataset, "scheme": scheme}
    return {"dataset": folders[0] if by_folder or not stem else stem}


def refer_dataset_of(path: Path) -> Fields:
    """Return the data set and scheme of an official refs(...).p: its folder's name, and the word in its own."""
    scheme = SCHEME.search(path.stem.lower())
    return {"dataset": _absolute(path).parent.name, "scheme": scheme[1] if scheme else ""}


def _absolute(path: Path) -> Path:
    """Links are not followed: a link's own name is meant, and those of a hub cache lead to nameless blobs."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _words(name: str) -> str:
    return "_".join(re.findall(r"(?:[^\W_]|\+)+", name.lower()))


def fill_splits(by_file: Mapping[Path, Sequence[Row]]) -> None:
    """Give the rows that name no split, in place, the split in their file's name, and else train.

    The folders in which the files' paths differ count too, as in train/rows.csv and val/rows.csv.
    """
    folders = {path: _absolute(path).parent for path in by_file}
    for path, rows in by_file.items():
        above = folders[path], *folders[path].parents
        own = [each for each in above if not all(other.is_relative_to(each) for other in folders.values())]
        if not own and path.stem == METADATA:
            own = [folders[path]]
        telling = [path.stem, *(folder.name for folder in own)]
        _fill(rows, path, next(filter(None, map(splits_in, telling)), set()))


def _fill(rows: Sequence[Row], path: Path, named: set[str]) -> None:
    """Fill in one file's missing splits, given the splits that its name mentions."""
    given = {row.split for row in rows}
    if len(named) > 1 and given == {NO_SPLIT}:
        mentioned = " and ".join(sorted(named))
        raise ArcaError(f'{path} has no "split", and its name mentions {mentioned}. Add that key, or rename it.')
    # A file that names other splits by itself is no file of one split, whatever it is called.
    split = named.pop() if len(named) == 1 and given <= {NO_SPLIT, *named} else TRAIN
    for row in rows:
        row.split = row.split or split
