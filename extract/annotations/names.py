"""What only a published file's name tells: its split, and its data set."""

import re
from pathlib import Path

from arca.cache import ArcaError
from arca.extract.annotations.rows import Fields

SPLIT = re.compile(r"(?<![a-z])(trainval|train|val|test[abc]?)(?:idation)?(?![a-z])")
DATASETS = {  # as the peers call them; the longest names first
    "refcocog_umd": ("refcocog", "umd"),
    "refcocog_google": ("refcocog", "google"),
    "gref_umd": ("refcocog", "umd"),
    "gref": ("refcocog", "google"),
    "refcocoplus": ("refcoco+", ""),
    "refcocog": ("refcocog", ""),
    "refcoco+": ("refcoco+", ""),
    "refcoco": ("refcoco", ""),
    "refclef": ("refclef", ""),
    "referit": ("referit", ""),
    "flickr": ("flickr", ""),
    "unc+": ("refcoco+", ""),
    "unc": ("refcoco", ""),
}
KNOWN = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, DATASETS))})(?![a-z+])")
NOT_FROM_COCO = {"refclef", "referit", "flickr"}


def split_of(path: Path) -> str:
    """Never guessed: a val file taken for train would leak."""
    splits = set(SPLIT.findall(path.stem.lower()))
    if len(splits) != 1:
        raise ArcaError(f"{path} should have its one split in its name, as refcoco_val{path.suffix} does. Rename it.")
    return splits.pop()


def dataset_of(path: Path, fallback: str = "") -> Fields:
    """From the file's name or, failing that, its folders'. An unknown one is called as its file is, less the split."""
    for part in (path.stem, *(folder.name for folder in path.absolute().parents[:2])):
        if match := KNOWN.search(part.lower()):
            return dict(zip(("dataset", "scheme"), DATASETS[match[1]], strict=True))
    words = re.findall(r"[^\W_]+", SPLIT.sub("", path.stem.lower()))
    return {"dataset": fallback or "_".join(words) or path.absolute().parent.name}
