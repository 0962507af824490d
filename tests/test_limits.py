"""Input far beyond the stated limits is refused in a process that has little memory and time."""

import json
import resource
import shutil
import struct
import zlib

import pytest

from arca.extract.annotations import read_annotations
from arca.extract.annotations.rows import LONGEST_ROW, LONGEST_TEXT
from downloads import write_refer
from processes import ARCA, run


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (500 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(*arguments):
    result = run(ARCA, *arguments, preexec_fn=capped)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_photo_of_ten_billion_pixels(project):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0)
    project.extract()
    (project.photos / "0.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(10**6)))
    )
    assert "0.png: more than 400,000,000 pixels" in refusal(*project.command_line())


def test_a_long_phrase(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps({"image": "1.jpg", "text": "a " * 400_000}))
    assert "line 1: text: String should have at most 10000 characters" in refusal("inspect", path)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv"])
def test_a_row_of_four_gigabytes(tmp_path, name):
    with (path := tmp_path / name).open("wb") as file:
        file.write(b'image,text\n1.jpg,"' if name.endswith("csv") else b'{"image": "1.jpg", "text": "dog"}\n{"text": "')
        file.truncate(4 * 10**9)  # sparse
    assert "line 2: a row may have at most 1,000,000 characters" in refusal("inspect", path)


def test_input_at_the_limits_is_taken(tmp_path):
    row = json.dumps({"image": "1.jpg", "text": "a" * LONGEST_TEXT}).ljust(LONGEST_ROW)
    (path := tmp_path / "rows.jsonl").write_text(f"{row}\n{row}\n")
    assert len(read_annotations([path])) == 2


def test_a_json_document_that_does_not_fit_in_memory(tmp_path):
    (path := tmp_path / "rows.json").write_text("[" + "{}," * 10**7 + "{}]")
    assert refusal("inspect", path) == f"Error: {path} does not fit in memory. Divide it, or use a machine with more.\n"


def test_deep_nesting(arca, scene_cache, scene_run, tmp_path):
    deep, refer = "[" * 100_000 + "]" * 100_000, write_refer(tmp_path / "refcoco", {"unc": {"train": [1]}})
    cache, fitted = shutil.copytree(scene_cache, tmp_path / "cache"), shutil.copytree(scene_run, tmp_path / "run")
    for path, content, command in [
        (
            tmp_path / "a.toml",
            f"a = {deep}",
            ["fit", cache, "--out", tmp_path / "new", "--config", tmp_path / "a.toml"],
        ),
        (cache / "manifest.json", deep, ["inspect", cache]),
        (fitted / "metrics.jsonl", deep, ["inspect", fitted]),
        (fitted / "run.json", deep, ["inspect", fitted]),
        (refer / "instances.json", f'{{"images": {deep}}}', ["inspect", refer]),
        (tmp_path / "rows.json", deep, ["inspect", tmp_path / "rows.json"]),
        (tmp_path / "rows.jsonl", f'{{"image": {deep}}}', ["inspect", tmp_path / "rows.jsonl"]),
    ]:
        path.write_text(content)
        assert (result := arca(*command)).exit_code == 1
        assert str(path) in result.stderr
