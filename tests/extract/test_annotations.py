import dataclasses
import json

import pytest

from arca.cache import ArcaError
from arca.extract.annotations import read_annotations

CLEAN = """{"image": "é.jpg", "text": "left dog", "bbox": [1, 2, 30, 40], "split": "val"}
{"image": "b.jpg", "text": "cat"}
"""
TABLE = "image,text,x,y,w,h,split\né.jpg,left dog,1.5,2,30,40,val\nb.jpg,cat,,,,,train\n"


def read(tmp_path, content, name="rows.jsonl"):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [dataclasses.astuple(row)[1:7] for row in read_annotations([path])]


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
        pytest.param(json.dumps({"image": "a.jpg", "text": "a" * 10_001}), "text: .*at most 10000", id="too long"),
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


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_serves_too(tmp_path, indent):
    array = json.dumps([json.loads(line) for line in CLEAN.splitlines()], indent=indent)
    assert read(tmp_path, array, "rows.json") == read(tmp_path, CLEAN, "lines.json") == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";").replace("1.5", "1,5"),
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace("1.5", '"1,5"'),
        TABLE.replace("1.5", "1.500"),
        TABLE.replace(",", ";").replace("1.5;2", "1,500;2,0"),
        TABLE.replace("image,text,x", ' Image , "TEXT", X').replace("val", " Val "),
        '[draft] Our "best" phrases,,,\n\n' + TABLE.replace("\n", "\n,,,,,,\n\n"),
        TABLE.replace("\n", ",,\n").replace("cat,,,,", "cat,NA,NA,NA,NA"),
        TABLE.replace("val", "Validation") + "image,text,x,y,w,h,split\n",
        'image,text,bbox,split\né.jpg,left dog,"[1.5, 2, 30, 40]",val\nb.jpg,cat,,train\n',
        'image,text,x,y,width,height,bbox,split\né.jpg,left dog,9,9,640,480,"[1.5, 2, 30, 40]",val\n'
        "b.jpg,cat,9,9,640,480,,train",
        TABLE.replace("w,h", "width,height"),
        TABLE.replace("x,y,w,h", "Left,Top,Width,Height"),
        TABLE.replace("x,y,w,h", "bbox_x,bbox_y,bbox_w,bbox_h"),
        TABLE.replace("x,y,w,h", "xmin,ymin,xmax,ymax").replace("30,40", "31.5,42"),
        TABLE.replace("x,y,w,h", "x1,y1,x2,y2").replace("30,40", "31.5,42"),
        TABLE.replace("image,text", "file_name,caption"),
        "filename,text,width,height,x_min,y_min,x_max,y_max,split\né.jpg,left dog,640,480,1.5,2,31.5,42,val\n"
        "b.jpg,cat,640,480,,,,,train\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content, "rows.csv") == [
        ("é.jpg", "left dog", (1.5, 2, 30, 40), "val", "default", None),
        ("b.jpg", "cat", None, "train", "default", None),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace(",", ";").replace("1.5", "1,234"), "line 2: x: the mark in 1,234 may be decimal"),
        (TABLE.replace(",30,", ',"1,230",'), "line 2: w: the mark in 1,230"),
        (TABLE.replace("30", "30 px"), "line 2: w: '30 px' is not a plain number"),
        (TABLE.replace("left dog", "dog, left"), "line 2: 8 cells under 7 headers"),
        (TABLE.replace("left dog", '"left dog'), "line 2: .*quotation marks"),
        (TABLE.replace(",val", ""), "line 2: 6 cells under 7 headers"),
        ("image;text;bbox\na.jpg;dog;10,5 20,5", "bbox: '5 20' is not a plain number"),
        ("image;text;bbox\na.jpg;dog;1.200, 5, 1.500, 80", "bbox: the mark in 1.200"),
        (TABLE.replace("30", ""), "line 2: a box needs all of"),
        ("title\n" + TABLE.replace("left dog", '"left\ndog"').replace("cat", ""), '1 of 2 rows.*line 5: "text" is'),
        (TABLE.replace("w,h", "w,hh"), "only some of the columns x, y, w, h"),
        (TABLE.replace("x,y,w,h", "xmin,ymin,xmax,ymx"), "only some of the columns xmin, ymin, xmax, ymax"),
        (TABLE.replace("train", ""), "line 3: the split is blank below 'val'"),
        (TABLE.replace("train", "N/A").replace("val", "test"), "line 3: the split is blank below 'test'"),
        ('image,text\na.jpg,"big dog\nb.jpg,left cat\nc.jpg,tv of 40"\n', "line 2: one cell runs on to line 4"),
        ('image,text\n17,"big dog\n18,tv of 40"\n', "line 2: one cell runs on to line 3"),
        ('text;image\n"big dog;a.PNG\ntv of 40";b.png\n', "line 2: one cell runs on to line 3"),
        (TABLE.replace("split", "Text"), 'two columns named "text"'),
        (TABLE.replace("split", "set"), 'rename "set" to "split"'),
        (TABLE.replace("text", "phrase"), 'needs a header with "image" and "text"'),
        (TABLE.encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(ArcaError, match=f"(?s){message}"):
        read(tmp_path, content, "rows.csv")


def test_names_of_splits_and_data_sets_have_one_spelling(tmp_path):
    names = [("Test A", "São  Paulo"), ("test_a", "Sa\u0303o Paulo."), ("testA", " São Paulo")]
    rows = read(tmp_path, "image,text,split,dataset\n" + "".join(f"a,b,{s},{d}\n" for s, d in names), "rows.csv")
    assert {row[3:5] for row in rows} == {("testA", "São Paulo")}
