"""Telling a file's format from its content, and which files make up a data set's folder."""

import re
import shlex
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from arca.cache.errors import ArcaError, listing
from arca.cache.records import parse_json
from arca.extract.annotations import corrections, own, published
from arca.extract.annotations.names import dataset_of, refer_dataset_of
from arca.extract.annotations.rows import LONGEST_ROW, ParsedFile, numbered
from arca.extract.annotations.spreadsheets import load_sheets, read_csv, read_sheets
from arca.extract.runtime.old_torch_files import OLD_TORCH
from arca.extract.runtime.unpickling import load_pickle, load_tensors

ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # the bytes that files of each kind start with
PARQUET, PICKLES = (b"PAR1",), (b"\x80", b"(lp", b"]q")
WITHIN_WORKBOOKS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
COCO_WITHIN_ZIP = re.compile(r"(^|/)annotations/instances_[^/]*\.json$")
FILES_OF_A_FOLDER = (
    "refs(*).p",
    "grefs(*).json",
    "grefs(*).p",
    "referit_query_*.json",
    "[!.]*_*.pth",
    "[!.]*.parquet",
    "data/[!.]*.parquet",
    "annotations/instances_*.json",
    *(f"{within}metadata.{suffix}" for within in ("", "[!.]*/") for suffix in ("jsonl", "csv")),
)


class NoDatasetError(ArcaError):
    """A folder was named that holds no data set's annotation files."""


def files_at(path: Path) -> list[Path]:
    """Return the annotation files that a path stands for: the file itself, or those in a data set's folder."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ArcaError(f"The annotation file {path} does not exist.")
    files = [file for pattern in FILES_OF_A_FOLDER for file in sorted(path.glob(pattern))]
    if not files:
        raise NoDatasetError(f"{path} is a folder, but not that of a published data set. Name the files in it.")
    if len({(refer_dataset_of if "refs(" in file.name else dataset_of)(file).get("scheme") for file in files}) > 1:
        choices = [shlex.quote(str(file)) for file in files]
        raise ArcaError(f"{path} has several split schemes. Name the files of the one you want.{listing(choices)}")
    # trainval repeats the rows of train and val.
    return [file for file in files if file.with_stem(file.stem.replace("trainval", "train")) not in set(files) - {file}]


def read_file(path: Path) -> ParsedFile:
    """Read one annotation file, in whichever format its content shows."""
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(PARQUET) and not find_spec("pyarrow"):
        raise ArcaError(f"{path} is a parquet file, which needs pyarrow: pip install pyarrow")
    try:
        if start.startswith(ZIP):
            return _read_archive(path)
        if start.startswith(OLD_EXCEL):
            return read_sheets(path, _load(path, load_sheets))
        for signature, load in [((OLD_TORCH,), load_tensors), (PICKLES, load_pickle), (PARQUET, _load_parquet)]:
            if start.startswith(signature):
                return _read_content(path, _load(path, load))
        return _read_text(path)
    except MemoryError:
        raise ArcaError(f"{path} does not fit in memory. Divide it, or use a machine with more.") from None
    except RecursionError:
        raise ArcaError(f"{path} is nested too deeply to hold annotations.") from None


def _read_archive(path: Path) -> ParsedFile:
    """Read a ZIP archive, which may be a workbook, a PyTorch file or an export from CVAT."""
    with _load(path, ZipFile) as archive:
        names = archive.namelist()
        if WITHIN_WORKBOOKS.intersection(names):
            return read_sheets(path, _load(path, load_sheets))
        if any(name.endswith("data.pkl") for name in names):
            return _read_content(path, _load(path, load_tensors))
        wanted = filter(COCO_WITHIN_ZIP.search, names)
        members = _load(path, lambda _: {name: parse_json(archive.read(name)) for name in wanted})
    if not members:
        raise ArcaError(
            f"{path} is an archive without annotations/instances_default.json. From CVAT, export as COCO 1.0; "
            "from Numbers, as Excel or CSV. Unpack any other archive."
        )
    return ParsedFile.join([_read_content(path / name.lstrip("/"), content) for name, content in members.items()])


def _read_text(path: Path) -> ParsedFile:
    """Read a text file, which may be CSV, JSON Lines or one JSON document."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path.suffix.lower() == ".json" else "".join(_lines(path))
    except UnicodeDecodeError as error:
        near = error.object[error.start :][:20]
        raise ArcaError(f"{path} is not UTF-8 text (see {near!r}). Save it as UTF-8.") from None
    if not text.strip():
        return ParsedFile([], [])
    if path.suffix.lower() not in {".json", ".jsonl"} and not re.match(r"\s*(\[\s*)?\{", text):
        return read_csv(path, text)
    try:
        content = parse_json(text)
    except ValueError as error:
        if path.suffix.lower() == ".jsonl" or re.match(r"\s*\{.*\}\s*\n", text):
            return own.read_json_lines(path, text)
        raise ArcaError(f"{path} is cut off, or is not JSON: {error}") from None
    is_object = isinstance(content, dict) and not {"images", "annotations"} <= content.keys()
    if is_object and not all(isinstance(value, list | dict) for value in content.values()):
        return own.read_records(path, [("line 1", content)])
    return _read_content(path, content)


def _lines(path: Path) -> Iterator[str]:
    """Yield a file's lines, and refuse one that is too long before it is read whole."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_ROW + 1), ""), 1):
            if len(line.removesuffix("\n")) > LONGEST_ROW:
                raise ArcaError(
                    f"{path}, line {number}: a row may have at most {LONGEST_ROW:,} characters. Shorten it or, if the "
                    "file is one JSON document, name it .json."
                )
            yield line


def _read_content(path: Path, content: Any) -> ParsedFile:
    try:
        return _reader_for(path, content)(path, content)
    except (AttributeError, LookupError, TypeError) as error:
        raise ArcaError(f"{path}, or a file that goes with it, is not laid out as published: {error!r}") from error


def _reader_for(path: Path, content: Any) -> Callable[[Path, Any], ParsedFile]:
    """Choose the reader for a file's decoded content, by its shape and its keys."""
    match content:
        case [] | {} if not content:
            return lambda *_: ParsedFile([], [])
        case [{"ann_id": _, "sentences": _} as first, *_] if "captions" not in first:
            return published.read_refer
        case [{"captions": _, "image_path": _}, *_]:
            return published.read_jxu124
        case [{"img_id": _, "sents": _}, *_]:
            return published.read_minigpt
        case [[str(), _, _, *_], *_]:
            return published.read_transvg
        case [dict(), *_]:
            return lambda path, records: own.read_records(path, numbered(records, "row"))
        case {"images": [{"caption": _}, *_], "annotations": _}:
            return published.read_mdetr
        case {"images": _, "annotations": list(rows)} if any("caption" in row and "bbox" not in row for row in rows):
            return published.read_coco_captions
        case {"images": _, "annotations": [], "info": {"description": corrections.DESCRIPTION}}:
            return corrections.read_coco
        case {"images": _, "annotations": []}:
            return lambda *_: ParsedFile([], [])
        case {"images": _, "annotations": boxes}:
            if any("text" in corrections.flattened(box) for box in boxes):
                return corrections.read_coco
            raise ArcaError(
                f'{path} has boxes but no phrases for them, as a "text" attribute. Of RefCOCO, name refs(...).p.'
            )
        case dict():
            match next(filter(None, content.values()), None):
                case [{"iid": _, "refs": _}, *_]:
                    return published.read_refclip
                case [str(), *_]:
                    return published.read_referit
    raise ArcaError(f'{path} is in no format that arca reads. In its own, each row has an "image" and a "text".')


def _load(path: Path, load: Callable[[Path], Any]) -> Any:
    """Call `load`, and turn any failure into a message that names the file."""
    try:
        return load(path)
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can fail in any way
        raise ArcaError(f"{path} cannot be read: {str(error).splitlines()[0] if str(error) else 'cut off'}") from error


def _load_parquet(path: Path) -> list[dict[str, Any]]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        # The raw_ columns repeat COCO's masks, and are most of the file.
        return file.read([name for name in file.schema_arrow.names if not name.startswith("raw_")]).to_pylist()
