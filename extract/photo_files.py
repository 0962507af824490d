"""Finding the file of each photo that the annotations name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from arca.cache.errors import ArcaError, listing
from arca.extract.annotations import Row
from arca.extract.coco import coco_id

SUFFIXES = (".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def list_photos(folder: Path) -> list[str]:
    """The names of all photos in a folder and below it, hidden ones aside."""
    names = sorted(_walk(folder))
    if foreign := [ascii(name) for name in names if name.encode(errors="replace").decode() != name]:
        raise ArcaError(f"Some file names in {folder} are not UTF-8. Rename them.{listing(foreign)}")
    return names


def locate_photos(rows: list[Row], folder: Path) -> list[Row]:
    """Rename each row's photo, in place, to its path in the folder. One that is not found keeps its name."""
    finder = _Finder(folder)
    found = {named: finder.find(*named) for named in {(row.image, row.published) for row in rows}}
    if unclear := sorted(f"{name}: {' or '.join(paths[:3])}" for (name, _), paths in found.items() if len(paths) > 1):
        raise ArcaError(f"Some names fit several photos in {folder}. Give a narrower --images.{listing(unclear)}")
    for row in rows:
        if paths := found[row.image, row.published]:
            row.image = paths[0]
    return rows


def photo_key(name: str) -> int | str:
    """Equal for two names of one photo."""
    return str(_plain(name)) if (number := coco_id(name)) is None else number


class _Finder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str, published: bool) -> list[str]:
        """A user's own name keeps its folders: thumbs/1.jpg is not 1.jpg. A data set's names are unique without."""
        if os.path.isfile(os.path.join(self.folder, name)):  # noqa: PTH113, PTH118 - Path's raises on a long name
            return [name]
        namesakes = self._by_key.get(_key(name), [])
        if published and len(namesakes) < 2:  # nothing to choose between, for nearly all of a data set
            return namesakes
        wanted = _plain(name)
        if coco_id(name) is not None and (published or len(wanted.parts) == 1):
            # The 2014 and 2017 downloads hold copies of one file. Anything else by that name is not the photo.
            return list({(self.folder / path).stat().st_size: path for path in reversed(namesakes)}.values())[::-1]
        if published:
            return [path for path in namesakes if _plain(path).parts[-len(wanted.parts) :] == wanted.parts] or namesakes
        return [path for path in namesakes if _plain(path) == wanted]

    @cached_property
    def _by_key(self) -> dict[int | str, list[str]]:
        paths = defaultdict(list)
        for path in sorted(_walk(self.folder)):
            paths[_key(path)].append(path)
        return paths


def _key(name: str) -> int | str:
    return _plain(name).name if (number := coco_id(name)) is None else number


def _plain(name: str) -> PurePosixPath:
    """Without what Windows and macOS disregard or change."""
    return PurePosixPath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/").casefold())


def _walk(folder: Path) -> Iterator[str]:
    """Links are followed, since that is how people gather large downloads. Each folder is entered once."""
    entered = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in entered
        entered.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        if is_new:
            yield from (prefix + name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith("."))
