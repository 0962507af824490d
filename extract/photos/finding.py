"""Finding the file of each photo that the annotations name."""

import logging
import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from arca.cache.errors import ArcaError, listing
from arca.cache.files import file_digest
from arca.extract.annotations import Row
from arca.extract.coco import coco_id
from arca.extract.photos.decoding import SUFFIXES

logger = logging.getLogger(__name__)

EXAMPLES = 5  # of each kind of file that is passed over


def list_photos(folder: Path) -> list[str]:
    """List the names of all photos in a folder and below it. Whatever else is there is named in a warning."""
    names, passed_over = walk(folder)
    if foreign := [ascii(name) for name in names if name.encode(errors="replace").decode() != name]:
        raise ArcaError(f"Some file names in {folder} are not UTF-8. Rename them.{listing(foreign)}")
    if passed_over:
        lines = [
            f"{reason} ({len(entries):,}): {', '.join(entries[:EXAMPLES])}{', ...' * (len(entries) > EXAMPLES)}"
            for reason, entries in sorted(passed_over.items(), key=lambda item: item[0].startswith("."))
        ]
        logger.warning(f"Passing over these in {folder}:{listing(lines)}")
    return names


def locate_photos(rows: list[Row], folder: Path) -> list[Row]:
    """Rename each row's photo, in place, to its path in the folder. One that is not found keeps its name."""
    _start_from_own_folders(rows, folder)
    finder = _Finder(folder)
    found = {named: finder.find(*named) for named in {(row.image, row.published) for row in rows}}
    if unclear := sorted(f"{name}: {' or '.join(paths[:3])}" for (name, _), paths in found.items() if len(paths) > 1):
        raise ArcaError(f"Some names fit several photos in {folder}. Give a narrower --images.{listing(unclear)}")
    for row in rows:
        if paths := found[row.image, row.published]:
            row.image = paths[0]
    return rows


def _start_from_own_folders(rows: list[Row], images: Path) -> None:
    """Put a row's own folder before its photo's name, in place, if the photo is there.

    In val/metadata.jsonl, 1.jpg means val/1.jpg, however many other folders have a 1.jpg.
    """
    root = images.resolve()
    folders = {name: Path(name).resolve() for name in {row.folder for row in rows} - {""}}
    within = {name: folder.relative_to(root) for name, folder in folders.items() if folder.is_relative_to(root)}
    if len(folders) > 1 and within and (outside := sorted(folders.keys() - within.keys())):
        raise ArcaError(f"--images {images} should hold the folders of all these files, and lacks {outside[0]}.")
    for row in rows:
        if row.folder in within and os.path.isfile(root / (name := within[row.folder] / row.image)):  # noqa: PTH113
            row.image = name.as_posix()


class _Finder:
    """A search for photos by name in one folder, which is walked only if a name is not found as it is given."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str, published: bool) -> list[str]:
        """Return the paths of the photos that a name may mean.

        A user's own name keeps its folders: thumbs/1.jpg is not 1.jpg. A data set's names are unique without them.
        """
        if os.path.isfile(os.path.join(self.folder, name)):  # noqa: PTH113, PTH118 - Path's raises on a long name
            return [name]
        namesakes = self._by_key.get(name_key(name), [])
        if published and len(namesakes) < 2:  # nothing to choose between, for nearly all of a data set
            return namesakes
        wanted = plain_path(name)
        if coco_id(name) is not None and (published or len(wanted.parts) == 1):
            if len(namesakes) < 2:
                return namesakes
            # The 2014 and 2017 downloads hold copies of one file. Anything else by that name is not the photo.
            return list({file_digest(self.folder / path): path for path in reversed(namesakes)}.values())[::-1]
        if published:
            depth = len(wanted.parts)
            return [path for path in namesakes if plain_path(path).parts[-depth:] == wanted.parts] or namesakes
        return [path for path in namesakes if plain_path(path) == wanted]

    @cached_property
    def _by_key(self) -> dict[int | str, list[str]]:
        paths = defaultdict(list)
        for path in walk(self.folder)[0]:
            paths[name_key(path)].append(path)
        return paths


def name_key(name: str) -> int | str:
    """Return a key that is equal for photos of the same file name, in whatever folder.

    COCO's photos have other names in each download, and so go by their number.
    """
    return plain_path(name).name if (number := coco_id(name)) is None else number


def plain_path(name: str) -> PurePosixPath:
    """Normalise a path's case, accents and slashes, which Windows and macOS disregard or change."""
    return PurePosixPath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/").casefold())


def walk(root: Path) -> tuple[list[str], dict[str, list[str]]]:
    """Return the photos below a folder, and the other entries by the reason for passing them over.

    Links are followed, since that is how people gather large downloads. Each folder is entered once.
    """
    photos, passed_over, entered = [], defaultdict(list), set()

    def note_unreadable(error: OSError) -> None:
        passed_over[f"folders that cannot be read ({error.strerror})"].append(os.path.relpath(error.filename, root))

    for parent, folders, files in os.walk(root, onerror=note_unreadable, followlinks=True):
        if (real := Path(parent).resolve()) in entered:
            folders.clear()
            continue
        entered.add(real)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
        for name in filter(_is_hidden, folders):
            passed_over["hidden folders"].append(prefix + name)
        folders[:] = sorted(filterfalse(_is_hidden, folders))
        for name in sorted(files):
            is_photo = name.lower().endswith(SUFFIXES)
            if _is_hidden(name):
                if is_photo and not name.startswith("._"):  # macOS leaves one of those beside each file that it copies
                    passed_over["hidden photos"].append(prefix + name)
            elif is_photo:
                photos.append(prefix + name)
            else:
                kind = Path(name).suffix.lower() or "other"
                passed_over[f"{kind} files, which are not known as photos"].append(prefix + name)
    return sorted(photos), passed_over


def _is_hidden(name: str) -> bool:
    return name.startswith(".")
