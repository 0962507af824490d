"""The record of a folder's photos that have been labelled so far, from which a rerun goes on."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from arca.cache.folders import DiskFolder
from arca.evaluate.labels.content import LabelledBox
from arca.evaluate.labels.files import needing_room

logger = logging.getLogger(__name__)

Stamp = tuple[int, ...]  # a file's length and dates


class Answer(NamedTuple):
    """What was found for one phrase, before any threshold."""

    matches: list[LabelledBox]
    presence: float | None


class Entry(NamedTuple):
    """A labelled photo, with an answer for each phrase."""

    name: str
    stamp: Stamp
    size: tuple[int, int]
    answers: list[Answer]


DECODER = msgspec.json.Decoder(Entry)


class Journal:
    """A file with a line for each photo. Memory holds only where each line is."""

    def __init__(self, file: BinaryIO) -> None:
        """Read an open file, and cut off whatever a kill or a full disk left unfinished at its end."""
        self._file = file
        self._lines: dict[str, tuple[int, Stamp]] = {}
        self._end = file.seek(0)
        with suppress(ValueError):
            while (line := file.readline()).endswith(b"\n"):
                self._note(DECODER.decode(line), line)
        file.truncate(self._end)
        file.seek(self._end)

    def has(self, name: str, stamp: Stamp) -> bool:
        """Tell whether this photo was labelled, and has not changed since."""
        return name in self._lines and self._lines[name][1] == stamp

    def add(self, entry: Entry) -> None:
        self._file.write(line := msgspec.json.encode(entry) + b"\n")
        self._file.flush()
        self._note(entry, line)

    def __getitem__(self, name: str) -> Entry:
        self._file.seek(self._lines[name][0])
        return DECODER.decode(self._file.readline())

    def _note(self, entry: Entry, line: bytes) -> None:
        self._lines[entry.name] = self._end, entry.stamp
        self._end += len(line)


@contextmanager
def journal_in(folder: Path, job: str) -> Iterator[Journal]:
    """Open the journal of the job with this digest. The folder is removed at the end, unless work would be lost.

    Each job has its own journal, so that a rerun with a mistyped phrase neither mixes with earlier work nor loses it.
    """
    path = folder / f"{job[:16]}.jsonl"
    is_spent = False
    try:
        with needing_room(path), DiskFolder(folder).sole_writer():
            if not path.exists() and _holds_work(folder):
                logger.warning("Starting afresh: the unfinished work for this --out had another run, phrases or masks.")
            try:
                with path.open("a+b") as file:
                    yield Journal(file)
                is_spent = True
            finally:
                is_spent = is_spent or not _holds_work(folder)
    finally:
        if is_spent:  # Windows could not remove it while it was locked.
            shutil.rmtree(folder, ignore_errors=True)


def _holds_work(folder: Path) -> bool:
    return any(journal.stat().st_size for journal in folder.glob("*.jsonl"))
