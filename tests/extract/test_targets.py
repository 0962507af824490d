"""Rows with none, one or several targets, and their outlines, from each format into the cache."""

import json
import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from arca.cache import ArcaError, Cache
from arca.cache.shards import ShardFolder
from arca.cache.tables import Expressions, Photos, strings
from arca.evaluate import inspect
from arca.extract.annotations import Row, read_annotations
from arca.extract.annotations.corrections import with_val
from arca.extract.annotations.true_boxes import align_boxes
from arca.extract.gathering import CachedRows, describe_replacement, require_corrections
from arca.extract.text.expressions import expressions_of, outlines_of
from downloads import write_json

A, B = (10, 20, 30, 40), (50, 5, 20, 10)
TRIANGLE, SQUARE = [[10, 20, 40, 20, 40, 60]], [[50, 5, 70, 5, 70, 15, 50, 15]]
PHOTO = Photos(strings(["a.jpg"]), strings(["id"]), np.array([[96, 64]]), np.zeros((1, 4)), np.zeros((1, 12, 12)))


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        lines = (json.dumps({"image": "a.jpg", "text": "dogs", "split": "val"} | row) + "\n" for row in rows)
        (tmp_path / "val.jsonl").write_text("".join(lines))
        return read_annotations([tmp_path / "val.jsonl"])

    return read


def table(rows):
    no_tokens = np.zeros((len(rows), 1), np.int32)
    return expressions_of(rows, ["a.jpg"], no_tokens, no_tokens)


def test_none_one_several_unknown_and_predicted_are_told_apart(read, caplog):
    lists = [[], [A], [A, B]]
    predicted = [{"bboxes": each, "scores": [0.25, 0.5][: len(each)], "presence": 0.5} for each in lists]
    rows = table(read(*({"bboxes": each} for each in [*lists, None]), *predicted))
    assert rows.has_no_target.tolist() == [1, 0, 0, 0, 0, 0, 0]
    assert rows.has_true_box.tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert rows.has_several_targets.tolist() == [0, 0, 1, 0, 0, 0, 0]
    assert rows.targets_xyxy.counts.tolist() == [0, 1, 2, 0, 0, 0, 0]
    assert rows.targets_xyxy.values.tolist() == [[10, 20, 40, 60], [10, 20, 40, 60], [50, 5, 70, 15]]
    assert rows.box_scores[4:].tolist() == [0, 0.25, 0.5]
    assert not caplog.records


def test_a_list_of_one_is_a_bbox(read):
    assert read({"bboxes": [A]}) == read({"bbox": A}) == read({"bboxes": [dict(zip("xywh", A, strict=True))]})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"bboxes": A}, "should be a list of boxes"),
        ({"bboxes": [A, [1, 2, 0, 4]]}, "should be above 0"),
        ({"bboxes": [], "bbox": A}, "keep one of them"),
        ({"matches": [A]}, "matches: should be a list such as"),
        ({"segmentation": "mask.png"}, "segmentation: should be polygons or run lengths"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd number"),
        ({"segmentation": [[1, 2, 3, 4, 5, float("nan")]]}, "segmentation: Expected `float`"),
        ({"segmentation": [[1, 2], [30, 4], [5, 60]]}, "not a list of points"),
        ({"segmentation": {"size": [64, 96], "counts": [5, 5]}}, "add up to 10"),
        ({"segmentation": {"size": [64, 96], "counts": "b'0a'"}}, "segmentation: .*counts"),
        ({"bboxes": [A, [50, 5, 200, 10]]}, r"bbox \[50.0, 5.0, 200.0, 10.0\] on a.jpg"),
        ({"segmentation": {"size": [96, 64], "counts": [96 * 64]}}, "a segmentation of 64 x 96"),
        ({"segmentation": [[0, 0, 0.5, 0, 0.5, 0.5]]}, "in fractions"),
        ({"segmentation": [[0, 0, 500, 0, 500, 50]]}, r"to \[500.0, 50.0\]"),
    ],
)
def test_a_faulty_row_is_named(read, row, message):
    with pytest.raises(ArcaError, match=f"line 2: .*{message}"):
        align_boxes(read({}, row), PHOTO)


def test_a_table_lists_boxes_in_one_cell(tmp_path):
    cells = ["[]", "", json.dumps([A, B]), str([A]), str((A, B))]
    (path := tmp_path / "rows.csv").write_text("image,text,bboxes\n" + "".join(f'a.jpg,dogs,"{c}"\n' for c in cells))
    found = [(row.bbox, row.bboxes) for row in read_annotations([path])]
    assert found == [(None, ()), (None, None), (None, (A, B)), (A, None), (None, (A, B))]
    for cell, message in [("None", r"write \[\] if there is no target"), ("[[1 2 3 4]]", "is not JSON")]:
        path.write_text(f"image,text,bboxes\na.jpg,dogs,{cell}\n")
        with pytest.raises(ArcaError, match=message):
            read_annotations([path])


@pytest.mark.parametrize("suffix", ["json", "p"])
def test_grefcoco_is_read_whole_and_scaled_to_its_photos(tmp_path, suffix):
    folder, image = tmp_path / "grefcoco", {"id": 9, "file_name": "a.jpg", "width": 192, "height": 128}
    objects = [{"id": 1, "bbox": A, "segmentation": TRIANGLE}, {"id": 2, "bbox": B, "segmentation": SQUARE}]
    write_json(folder / "instances.json", {"images": [image], "annotations": objects})
    shared = {"image_id": 9, "split": "val", "sentences": [{"sent": "dogs"}]}
    refs = [shared | {"ann_id": ids} for ids in ([-1], -1, 2, [1, 2])]
    (folder / f"grefs(unc).{suffix}").write_bytes(pickle.dumps(refs) if suffix == "p" else json.dumps(refs).encode())
    rows = read_annotations([folder])
    assert [(row.bbox, row.bboxes) for row in rows] == [(None, ()), (None, ()), (B, None), (None, (A, B))]
    assert [row.outlines for row in rows] == [[], [], [SQUARE], [TRIANGLE, SQUARE]]
    counts = {"expressions": 4, "photos": 1, "boxes": 3, "no_target": 2, "several_targets": 1}
    assert inspect(folder) == {"kind": "annotations", "datasets": ["grefcoco"], "splits": {"val": counts}}
    halved = align_boxes(rows, PHOTO)
    assert [row.boxes for row in halved[1:]] == [(), ((25, 2.5, 10, 5),), ((5, 10, 15, 20), (25, 2.5, 10, 5))]
    assert halved[3].outlines[0] == [[5, 10, 20, 10, 20, 30]]


def test_mdetr_is_read_whole(tmp_path):
    images = [{"id": number, "file_name": "a.jpg", "caption": "dogs"} for number in range(4)]
    boxes = [{"image_id": number, "bbox": box} for number, box in [(2, A), (1, B), (2, B)]]
    empty = {"image_id": 0, "bbox": [0, 0, 0, 0], "empty": True}
    path = write_json(tmp_path / "finetune_grefcoco_val.json", {"images": images, "annotations": [empty, *boxes]})
    rows = read_annotations([path])
    assert [(row.bbox, row.bboxes) for row in rows] == [(None, ()), (B, None), (None, (A, B)), (None, ())]
    assert rows[0].dataset == "grefcoco"
    write_json(path, {"images": images, "annotations": []})
    assert not table(read_annotations([path])).is_annotated.any()
    write_json(path, {"images": images, "annotations": [{"image_id": "1", "bbox": A}]})
    with pytest.raises(ArcaError, match="the id of no image"):
        read_annotations([path])


def test_coco_with_phrases_as_classes_has_a_row_for_each_class_on_each_photo(tmp_path):
    def read(*boxes):
        images = [{"id": number, "file_name": f"{number}.jpg"} for number in (1, 2)]
        annotations = [{"image_id": 1, "category_id": 1} | box for box in boxes]
        content = {"images": images, "categories": [{"id": 1, "name": "dogs"}], "annotations": annotations}
        rows = read_annotations([write_json(tmp_path / "labels.json", content)])
        return [(row.image, row.text, row.boxes, row.score, row.outlines) for row in rows]

    drawn, first = {"bbox": B, "attributes": {"text": ""}}, {"bbox": A, "text": "dogs", "segmentation": TRIANGLE}
    assert read(first | {"score": 0.5}, drawn) == [("1.jpg", "dogs", (A, B), 0.5, []), ("2.jpg", "dogs", (), 0, [])]
    assert read(first, drawn | {"segmentation": SQUARE}) == [("1.jpg", "dogs", (A, B), None, [TRIANGLE, SQUARE])]
    assert read(first, {"bbox": B, "text": "pup"}) == [
        ("1.jpg", "dogs", (A,), None, [TRIANGLE]),
        ("1.jpg", "pup", (B,), None, []),
    ]


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_a_long_list_widens_no_other_row(tmp_path, store):
    many = [(number, 0, 5, 5) for number in range(500)]
    plain, shards = [Row("", "a.jpg", "dog", A)] * 1000, ShardFolder(tmp_path, store)
    rows = table([Row("", "a.jpg", "two", bboxes=[B, A]), *plain, Row("", "a.jpg", "all", bboxes=many)])
    shard = shards.write("expressions", rows)
    assert shard.bytes < shards.write("expressions", table(plain)).bytes + 500 * 16 + 4096
    stored = shards.read(shard, Expressions)
    mixed = Expressions.join([stored.take(np.array([1001, 5])), stored.take(slice(1))])
    assert [each[:, 0].tolist() for each in mixed.targets_xyxy.lists()] == [list(range(500)), [10], [50, 10]]


def test_a_change_of_targets_counts_as_a_replacement(read):
    lists = [None, [], [A, B], [B, B]]
    versions = [CachedRows.of(table(read({"bboxes": each})), ["a.jpg"], PHOTO) for each in lists]
    for old in versions:
        assert [bool(describe_replacement(old, new, "cache", False)) for new in versions] == [
            new is not old for new in versions
        ]


def test_predicted_lists_become_the_truth_once_corrected(read, tmp_path):
    def correct(*rows):
        val = with_val([], read(*rows))
        anchors_xyxy = {"id": np.array([[10, 20, 40, 60], [50, 5, 70, 15]], np.float32)}
        require_corrections(tmp_path / "val.jsonl", val, CachedRows.of(table(val), ["a.jpg"], PHOTO), anchors_xyxy)
        assert table(val).is_annotated.all()
        assert not outlines_of(val)
        return table(val).targets_xyxy.counts.tolist()

    both, negative = {"bboxes": [A, B], "scores": [0.9, 0.8], "segmentation": SQUARE}, {"bboxes": [], "scores": []}
    with pytest.raises(ArcaError, match=r"All 2 boxes .* are predictions, unchanged"):
        correct(both, negative)
    assert correct(both | {"bboxes": [A]}, negative) == [1, 0]
    assert correct(both, negative | {"bboxes": [[3, 3, 9, 9]]}) == [2, 1]


def test_outlines_of_every_form_are_kept_once_for_the_rows_that_can_be_scored(read):
    pixels = np.zeros((64, 96), np.uint8, order="F")
    pixels[3:9, 1] = 1
    compressed = {"size": [64, 96], "counts": coco_masks.encode(pixels)["counts"].decode()}
    plain = {"size": [64, 96], "counts": [67, 6, 64 * 96 - 73]}
    forms = [SQUARE, SQUARE[0], [*SQUARE, [1, 2, 3, 4]], compressed, [plain, TRIANGLE], []]
    others = [{"split": "train"}, {"bbox": A, "score": 0.5}]
    rows = read(*({"segmentation": each} for each in forms), *({"segmentation": TRIANGLE} | each for each in others))
    outlines = outlines_of(align_boxes(rows, PHOTO))
    assert outlines.of(table(rows)) == [[SQUARE]] * 3 + [[compressed], [plain, TRIANGLE], [], [], []]
    assert len(outlines) == 3
    assert coco_masks.toBbox(outlines.of(table(rows))[3][0]).tolist() == [1, 3, 1, 6]


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_a_cache_keeps_outlines_apart_until_they_are_asked_for(project, store):
    for row in project.rows[::2]:
        row["segmentation"] = TRIANGLE
    project.rows[-1] |= {"bbox": None, "bboxes": [A, B], "segmentation": [TRIANGLE, SQUARE]}
    cache = Cache(project.extract(store=store))
    assert cache.outlines(cache.expressions) == [[]] * 8 + [[TRIANGLE], [], [TRIANGLE], [TRIANGLE, SQUARE]]
    cache.folder.remove(cache.manifest.contents.outlines.path)
    assert inspect(project.cache)["splits"]["val"]["boxes"] == 5
    with pytest.raises(ArcaError, match=r"outlines-.* is missing or damaged"):
        cache.outlines(cache.expressions)
    assert Cache(project.extract()).outlines(cache.select(["val"]))[0] == [TRIANGLE]
