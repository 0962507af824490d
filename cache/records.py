"""Typed, frozen JSON records that reject unknown keys."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from arca.cache.errors import ArcaError, explain
from arca.cache.files import PathLike
from arca.cache.folders import SINGLE_FILE, Folder, folder_at


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class FolderRecord(Record):
    """The file that makes a folder a cache or a run."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]

    format_version: int

    @classmethod
    def newest_version(cls) -> int:
        return cls.model_fields["format_version"].default

    @classmethod
    def is_in(cls, folder: PathLike | Folder) -> bool:
        return cls.FILE in folder_at(folder).names()

    @classmethod
    def read(cls, place: PathLike | Folder) -> Self:
        folder = folder_at(place)
        path, content = f"{folder}/{cls.FILE}", folder.read(cls.FILE).get(SINGLE_FILE)
        if content is None:
            cause = f"it has no {cls.FILE}" if folder.names() or Path(folder.path).exists() else "it does not exist"
            raise ArcaError(f"{folder} is not {cls.KIND}: {cause}.")
        try:
            fields = parse_json(content)
            version, newest = fields["format_version"], cls.newest_version()
            if version > newest:
                raise ArcaError(f"{path} has format_version {version}, and this arca reads {newest}. Upgrade arca.")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else f"{type(error).__name__}: {error}"
            raise ArcaError(f"{path} is damaged, or does not belong to {cls.KIND}: {cause}") from error

    def write(self, folder: PathLike | Folder) -> None:
        """Whichever version it was read from, it is written with today's fields."""
        text = self.model_copy(update={"format_version": self.newest_version()}).model_dump_json(indent=1)
        folder_at(folder).write(self.FILE, {SINGLE_FILE: f"{text}\n".encode()})


def parse_json(content: str | bytes) -> Any:
    """Parse a document, or raise a ValueError. Python's parser has another error for deep nesting."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def differences(found: dict[str, Any], wanted: dict[str, Any], prefix: str = "") -> list[str]:
    """One line for each field, at any depth, in which two dumped records differ."""
    lines = []
    for key in found | wanted:
        ours, theirs = found.get(key), wanted.get(key)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            lines += differences(ours, theirs, f"{prefix}{key}.")
        elif ours != theirs:
            lines.append(f"{prefix}{key} is {json.dumps(ours)}, not {json.dumps(theirs)}")
    return lines
