"""What only a file's name tells: its split, and its data set."""

import os
import re
from itertools import pairwise
from pathlib import Path

from arca.cache import ArcaError
from arca.cache.tables import TRAIN, VAL
from arca.extract.annotations.rows import SPELLINGS, Fields

SPLIT = re.compile(r"(?<![a-z])(trainval|train|val|test[abc]?)(?:idation)?(?![a-z])")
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
    **{name: (name, "") for name in ("refclef", "referit", "flickr")},
}
SCHEME = re.compile(r"(?<![a-z])(unc|umd|google|berkeley)(?![a-z])")
NOT_FROM_COCO = {"refclef", "referit", "flickr"}


def split_of(path: Path) -> str:
    """Never guessed: a val file taken for train would leak."""
    splits = set(SPLIT.findall(path.stem.lower()))
    if len(splits) != 1:
        raise ArcaError(f"{path} should have its one split in its name, as refcoco_val{path.suffix} does. Rename it.")
    return splits.pop()


def splits_in(name: str) -> set[str]:
    """The splits that a name mentions, as do val, dogs_train, captions_val2017 and myTestSet."""
    words = re.findall("[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
    stems = [re.sub("(data)?(set|split)?$", "", word) for word in words]
    stems += [word + "out" for word, after in pairwise(words) if after == "out"]
    found = [{known[stem] for stem in stems if stem in known} for known in (SPLIT_WORDS, LESSER_SPLIT_WORDS)]
    return found[0] or found[1]


def dataset_of(path: Path, *, by_folder: bool = False) -> Fields:
    """The data set that the file is named for. An unknown one is called as the file is, less its split.

    Some formats have the same file names in every data set. Those go `by_folder`: the nearest with a known name.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolving would follow a hub cache's links to nameless blobs
    folders = [folder.name for folder in path.parents if folder.name != "data"]
    stem = _words(SPLIT.sub("", path.stem.lower()))
    for name in [stem, *map(_words, folders[:3])] if by_folder or not stem else [stem]:
        for pattern, (dataset, scheme) in DATASETS.items():
            if re.search(f"(?<![a-z])({pattern})(?![a-z])", name):
                return {"dataset": dataset, "scheme": scheme}
    return {"dataset": folders[0] if by_folder or not stem else stem}


def refer_dataset_of(path: Path) -> Fields:
    """Its folder is the data set, and its own name holds the scheme."""
    folder, scheme = Path(os.path.abspath(path)).parent.name, SCHEME.search(path.stem.lower())  # noqa: PTH100
    return {"dataset": folder, "scheme": scheme[1] if scheme else ""}


def _words(name: str) -> str:
    return "_".join(re.findall(r"(?:[^\W_]|\+)+", name.lower()))
