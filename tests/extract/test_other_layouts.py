"""Workbooks, Hugging Face's and COCO's layouts, and the splits that only a name tells."""

import json
import pickle
import shutil
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from arca.cache import ArcaError, Cache
from arca.extract.annotations import read_annotations
from downloads import write_json, write_refer

ROW = {"image": "a.jpg", "text": "left dog"}


def summary(*paths):
    return [(row.image, row.text, row.bbox, row.split) for row in read_annotations(paths)]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("val.jsonl", "val"),
        ("Dogs - Validation.json", "val"),
        ("myTestSet.jsonl", "test"),
        ("valid.jsonl", "val"),
        ("dev.jsonl", "val"),
        ("valdata.jsonl", "val"),
        ("held-out.jsonl", "val"),
        ("eval_testA.jsonl", "testA"),
        ("val/metadata.jsonl", "val"),
        ("trainval.jsonl", "train"),
        ("contest-festival.jsonl", "train"),
        ("test/rows.jsonl", "train"),
    ],
)
def test_a_file_without_splits_has_the_one_in_its_name(tmp_path, name, split):
    assert summary(write_json(tmp_path / name, ROW))[0][3] == split


@pytest.mark.parametrize("name", ["rows.jsonl", "annotations/rows.jsonl"])
def test_folders_tell_the_splits_of_several_files(tmp_path, name):
    paths = [write_json(tmp_path / split / name, ROW) for split in ("train", "val")]
    assert [row[3] for row in summary(*paths)] == ["train", "val"]


def test_a_files_own_splits_come_before_its_name(tmp_path):
    mixed = write_json(tmp_path / "my_test.json", [ROW | {"split": "val"}, ROW])
    assert [row[3] for row in summary(mixed)] == ["val", "train"]
    assert [row[3] for row in summary(mixed.rename(tmp_path / "val.json"))] == ["val", "val"]
    with pytest.raises(ArcaError, match="mentions train and val"):
        summary(write_json(tmp_path / "train_val.json", [ROW]))
    with pytest.raises(ArcaError, match="row 2: the split is blank below 'val'"):  # as pandas exports merged cells
        summary(write_json(tmp_path / "table.json", [ROW | {"split": "val"}, ROW | {"split": None}]))


@pytest.mark.filterwarnings("error:.*load_merged_cells")
def test_a_workbook_with_a_title_merged_cells_and_several_sheets(tmp_path, caplog):
    book = Workbook()
    for row in [["Our phrases"], [], ["Image", "Text", "x", "y", "width", "height", "Split"]]:
        book.active.append(row)
    book.active.append(["é.jpg", "left dog", 1.234, 0, "30", 40, "val"])
    book.active.append([None, 7])
    book.active.merge_cells("A4:A5")
    book.active.merge_cells("G4:G5")
    book.create_sheet("Notes").append(["to do"])
    for row in [["image", "text"], ["b.jpg", "cat"]]:
        (book["Test"] if "Test" in book else book.create_sheet("Test")).append(row)
    book.save(path := tmp_path / "rows.xlsx")
    assert summary(path) == [
        ("é.jpg", "left dog", (1.234, 0, 30, 40), "val"),
        ("é.jpg", "7", None, "val"),
        ("b.jpg", "cat", None, "test"),
    ]
    assert "no header: Notes" in caplog.text
    book.active.unmerge_cells("G4:G5")
    book.save(path)
    with pytest.raises(ArcaError, match="Sheet row 5: the split is blank below 'val'"):
        summary(path)


@pytest.mark.filterwarnings("error:.*load_merged_cells")
def test_an_opendocument_workbook(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in (ROW, ROW.values())
    )
    sheet = f'<office:spreadsheet><table:table table:name="val">{rows}</table:table></office:spreadsheet>'
    with ZipFile(path := tmp_path / "rows.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    assert summary(path) == [("a.jpg", "left dog", None, "val")]


def test_hugging_faces_names_start_from_each_splits_folder(project):
    for split, number in [("train", 0), ("validation", 1)]:
        write_json(project.photos / split / "metadata.jsonl", {"file_name": "5.png", "caption": ["dog", "left dog"]})
        shutil.copy(project.photos / f"{number}.png", project.photos / split / "5.png")
    cache = Cache(project.extract(annotations=project.photos))
    rows = cache.expressions
    assert cache.photos.names[rows.photos].tolist() == ["train/5.png"] * 2 + ["validation/5.png"] * 2
    assert (rows.splits.tolist(), rows.texts.tolist()) == (["train"] * 2 + ["val"] * 2, ["dog", "left dog"] * 2)
    train, val = (project.photos / split / "metadata.jsonl" for split in ("train", "validation"))
    assert Cache(project.extract(annotations=train, val=val)).manifest.contents == cache.manifest.contents
    with pytest.raises(ArcaError, match="should hold the folders of all"):
        project.extract(annotations=project.photos, images=project.photos / "train")


@pytest.mark.parametrize("info", [None, "made by hand", {}])
def test_cocos_layouts_whatever_their_info(tmp_path, info):
    photo, box = {"id": 1, "file_name": "a.jpg", "width": 96, "height": 64}, {"image_id": 1, "bbox": [1, 2, 30, 40]}
    for name, image, annotation, bbox in [
        ("captions_val2017.json", photo, {"image_id": 1, "caption": "left dog"}, None),
        ("finetune_mine_val.json", photo | {"caption": "left dog"}, box, (1, 2, 30, 40)),
        ("corrected.json", photo, box | {"text": "left dog"}, (1, 2, 30, 40)),
    ]:
        path = write_json(tmp_path / name, {"info": info, "images": [image], "annotations": [annotation]})
        assert summary(path) == [("a.jpg", "left dog", bbox, "val")]


@pytest.mark.parametrize(
    "box",
    [
        {"xmin": 1, "ymin": 2, "xmax": 31, "ymax": 42},
        {"bbox_x": 1, "bbox_y": 2, "bbox_width": 30, "bbox_height": 40, "width": 640, "height": 480},
        {"width": 640, "height": 480, "x0": 1, "y0": 2, "x1": 31, "y1": 42},
        {"bbox": {"x": 1, "y": 2, "width": 30, "height": 40}},
        {"bbox": [1, 2, 30, 40], "width": 640, "height": 480},
    ],
)
def test_json_may_name_a_boxs_numbers_too(tmp_path, box):
    assert summary(write_json(tmp_path / "rows.jsonl", ROW | box))[0][2] == (1, 2, 30, 40)


def test_a_phrase_on_two_lines_is_one_cell(tmp_path):
    (path := tmp_path / "rows.csv").write_text('image,text\na.jpg,"the dog,\non the left, asleep"\n')
    assert summary(path)[0][1] == "the dog,\non the left, asleep"


def test_refs_without_their_object_or_any_sentence_are_counted(tmp_path, caplog):
    path = write_refer(tmp_path / "refcoco", {"unc": {"train": [1, 2, 3]}}) / "refs(unc).p"
    refs = pickle.loads(path.read_bytes())
    refs[1]["sentences"], refs[2]["ann_id"] = [], [501, 7]
    path.write_bytes(pickle.dumps(refs))
    assert len(summary(path)) == 2
    assert "entry 2: it has no sentences" in caplog.text
    assert "entry 3: instances.json lacks the annotation 7" in caplog.text


def test_an_archive_of_something_else_is_named(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/annotations.xml").write_text(json.dumps(ROW))
    with pytest.raises(ArcaError, match=r"without annotations/instances_default\.json. From CVAT, export as COCO"):
        summary(shutil.make_archive(tmp_path / "task", "zip", tmp_path / "in"))
