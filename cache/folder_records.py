"""The JSON file that makes a folder a cache or a run, and tells its format's version."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import ValidationError

from arca.cache.errors import ArcaError, explain
from arca.cache.files import PathLike
from arca.cache.folders import SINGLE_FILE, Folder, folder_at
from arca.cache.migrations import add_fields
from arca.cache.records import Record, parse_json


class FolderRecord(Record):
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
            add_fields(fields)
            return cls.model_validate(fields)
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else f"{type(error).__name__}: {error}"
            raise ArcaError(f"{path} is damaged, or does not belong to {cls.KIND}: {cause}") from error

    def write(self, folder: PathLike | Folder) -> None:
        """Whichever version it was read from, it is written with today's fields."""
        text = self.model_copy(update={"format_version": self.newest_version()}).model_dump_json(indent=1)
        folder_at(folder).write(self.FILE, {SINGLE_FILE: f"{text}\n".encode()})
