import dataclasses

import pytest

from arca.cache import ArcaError
from arca.extract.annotations import read_annotations

CLEAN = """{"image": "é.jpg", "text": "left dog", "bbox": [1, 2, 30, 40], "split": "val"}
{"image": "b.jpg", "text": "cat"}
"""


def read(tmp_path, content):
    (path := tmp_path / "rows.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [dataclasses.astuple(row)[1:] for row in read_annotations([path])]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n \n").strip(),
        CLEAN.replace('"split": "val"', '" Split": "VAL "'),
        CLEAN.replace('"val"', '"\uff56al."'),
        CLEAN.replace("30", '"30"'),
        CLEAN.replace('"cat"', '"cat", "bbox": null, "split": "", "score": NaN, "id": 7'),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == [
        ("é.jpg", "left dog", (1, 2, 30, 40), "val", "default", None),
        ("b.jpg", "cat", None, "train", "default", None),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"image": "a.jpg", "text": "dog"', "not valid JSON"),
        ('["a.jpg", "dog"]', "not a JSON object"),
        ('{"image": "a.jpg"}', '"text" is missing'),
        ('{"image": "", "text": "dog"}', '"image" is missing or empty'),
        ('{"image": "a.jpg", "text": "dog", "spilt": "val"}', 'rename "spilt" to "split"'),
        ('{"image": 5, "text": "dog"}', "image: .*string"),
        ('{"image": "a.jpg", "text": "?!"}', "text: has no word"),
        ('{"image": "a.jpg", "text": "a\\u0000b"}', "text: holds a NUL"),
        ('{"image": "a.jpg", "text": "dog", "bbox": [1, 2, 3]}', r"bbox: should be \[x, y, width, height\]"),
        ('{"image": "a.jpg", "text": "dog", "bbox": [1, 2, NaN, 4]}', "bbox.2: .*finite"),
        ('{"image": "a.jpg", "text": "dog", "bbox": [9, 9, -3, 4]}', "bbox: .*above 0"),
        ('{"image": "a.jpg", "text": "dog", "bbox": [0.1, 0.2, 0.5, 0.5]}', "bbox: .*fractions"),
    ],
)
def test_a_malformed_row_is_named_by_file_line_and_key(tmp_path, line, message):
    with pytest.raises(ArcaError, match=f"rows.jsonl, line 3: {message}"):
        read(tmp_path, CLEAN + line)


@pytest.mark.parametrize(
    ("content", "message"),
    [(CLEAN.encode("cp1252"), "not UTF-8"), (CLEAN.encode("utf-16"), "not UTF-8"), ("\n", "has no rows")],
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    with pytest.raises(ArcaError, match=f"rows.jsonl .*{message}"):
        read(tmp_path, content)
