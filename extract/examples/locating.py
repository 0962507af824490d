"""Finding the photos that an export's boxes were drawn on, under the names that annotation tools give them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from arca.cache.errors import ArcaError, listing
from arca.cache.files import file_digest
from arca.extract.examples.formats import Mark
from arca.extract.photos.finding import plain_path, walk

# Label Studio puts a random number before an upload's name, and Roboflow its type and a digest after it.
DECORATION = re.compile(r"^[0-9a-f]{8}(-|__)|_[a-z]{3,4}\.rf\.[0-9a-z]+$")
LAYOUT_FOLDERS = {"images", "labels"}


def locate_marks(marks: Sequence[Mark], folders: Sequence[Path]) -> list[Mark]:
    """Give each mark the path of its photo, in the first of the folders that has it."""
    indexes = [_Index(folder) for folder in folders]
    found, problems = {}, []
    for name, origin in {mark.image: mark.origin for mark in reversed(marks)}.items():
        paths = next(filter(None, (index.find(name) for index in indexes)), [])
        if len(paths) == 1:
            found[name] = str(paths[0])
        else:
            problems.append(f"{origin}: " + (" or ".join(map(str, paths[:3])) or f"no photo {plain_path(name).stem}"))
    if problems:
        raise ArcaError(
            f"{len(problems):,} of the examples' photos are not in --images, or their names fit several there. "
            f"Check --images, or export the photos with the boxes.{listing(problems[::-1])}"
        )
    return [mark._replace(image=found[mark.image]) for mark in marks]


class _Index:
    """The photos below a folder, by the stems of their names. The folder is walked only when it is first asked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str) -> list[Path]:
        """Return the different photos that fit a name best. YOLO gives only that of a photo's text file."""
        wanted = plain_path(name)
        plain_stem = DECORATION.sub("", plain_path(unquote(wanted.name)).stem)
        namesakes = self._by_stem.get(_key(wanted.stem)) or self._by_stem.get(_key(plain_stem), [])
        fits = [_likeness(plain_path(each), wanted) for each in namesakes]
        best = [self.folder / each for each, fit in zip(namesakes, fits, strict=True) if fit == max(fits)]
        return best if len(best) < 2 else list({file_digest(path): path for path in best}.values())

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in walk(self.folder)[0]:
            names[_key(plain_path(name).stem)].append(name)
        return names


def _key(stem: str) -> str:
    """Spell a name as tools do that replace its spaces and brackets."""
    return re.sub(r"[\W_]+", "-", stem).strip("-")


def _likeness(path: PurePosixPath, wanted: PurePosixPath) -> tuple[bool, int, bool, int]:
    """Rank a namesake by its exact stem, its last folders, its suffix, and then by having no other folders."""
    ours, theirs = ([part for part in each.parts[-2::-1] if part not in LAYOUT_FOLDERS] for each in (path, wanted))
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))))
    return path.stem == wanted.stem, shared, path.suffix == wanted.suffix, shared == len(ours)
