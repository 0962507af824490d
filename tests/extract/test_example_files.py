"""Reading example boxes in each tool's layout, and all that is checked before a model loads."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from arca.cache import ArcaError
from arca.extract.examples.choosing import MOST, open_examples
from own_objects import COLOURS, HEIGHT, WIDTH, draw_examples, write_coco, write_rows, write_voc, write_yolo

CLASS_LIST = "\n".join(COLOURS) + "\n"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return tmp_path_factory.mktemp("photos")


@pytest.fixture(scope="module")
def things(photos):
    return draw_examples(photos)


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(logging.getLogger("arca.extract.examples.choosing"), "warning", messages.append)
    return messages


def read(path, photos):
    with open_examples(path, photos) as examples:
        return examples


def zipped(folder):
    return Path(shutil.make_archive(f"{folder}-export", "zip", folder))


def uploaded(name):
    return f"0f3a9c1e-{name.replace(' ', '_')}"


def by_roboflow(name):
    return f"{Path(name).stem.replace(' ', '-')}_png.rf.{'5e' * 16}.jpg"


def cvat_coco(folder, things):
    write_coco(folder / "annotations/instances_default.json", things)
    return zipped(folder)


def cvat_yolo(folder, things):
    write_yolo(folder / "obj_train_data", things)
    (folder / "obj.names").write_text(CLASS_LIST)
    (folder / "obj.data").write_text("classes = 2\ntrain = data/train.txt\n")
    (folder / "train.txt").write_text("".join(f"data/obj_train_data/{each.image}\n" for each in things))
    return zipped(folder)


def cvat_ultralytics(folder, things):
    write_yolo(folder / "labels/train", things, as_polygons=True)
    (folder / "data.yaml").write_text("names:\n  1: red washer\n  0: blue nut\npath: .\ntrain: train.txt\n")
    return folder / "data.yaml"


def cvat_voc(folder, things):
    write_voc(folder / "Annotations", things)
    (folder / "labelmap.txt").write_text("# label:color_rgb:parts:actions\nbackground:0,0,0::\n")
    (folder / "__MACOSX").mkdir()
    (folder / "__MACOSX/._part 0.xml").write_bytes(b"\0\5\26\7")
    return zipped(folder)


def label_studio_coco(folder, things):
    return write_coco(folder / "result.json", things, lambda name: f"images\\{uploaded(name)}", first_id=0)


def label_studio_yolo(folder, things):
    write_yolo(folder / "labels", things, lambda name: f"0f3a9c1e__{name.replace(' ', '%20')}")
    (folder / "classes.txt").write_text(CLASS_LIST)
    (folder / "notes.json").write_text('{"categories": [{"id": 0, "name": "blue nut"}], "info": {}}')
    return folder


def roboflow_coco(folder, things):
    project = [{"id": 0, "name": "parts", "supercategory": "none"}]
    write_coco(folder / "train/_annotations.coco.json", things[:6], by_roboflow, scale=2, more_categories=project)
    write_coco(folder / "valid/_annotations.coco.json", things[6:], by_roboflow, scale=2, more_categories=project)
    return folder


def roboflow_yolo(folder, things):
    write_yolo(folder / "train/labels", things, by_roboflow)
    (folder / "data.yaml").write_text("train: ../train/images\nnc: 2\nnames: ['blue nut', 'red washer']\n")
    (folder / "README.roboflow.txt").write_text("Parts - v1\n==========\n")
    return zipped(folder)


def labelimg_voc(folder, things):
    return write_voc(folder, things, lambda name: "its old name.jpg", size=(0, 0))


def labelimg_both(folder, things):
    write_yolo(write_voc(folder, things[:6]), things[4:])
    (folder / "classes.txt").write_text(CLASS_LIST, encoding="utf-8-sig", newline="\r\n")
    return folder


def own_csv(folder, things):
    lines = [",".join(map(str, [each.image, each.name, *each.bbox])) for each in reversed(things)]
    (folder / "examples.csv").write_text("\n".join(["image,text,x,y,w,h", *lines]))
    return folder / "examples.csv"


LAYOUTS = [cvat_coco, cvat_yolo, cvat_ultralytics, cvat_voc, label_studio_coco, label_studio_yolo]
LAYOUTS += [roboflow_coco, roboflow_yolo, labelimg_voc, labelimg_both, own_csv]


def test_rows_give_the_boxes_that_were_drawn(tmp_path, photos, things):
    examples = read(write_rows(tmp_path / "examples.jsonl", things), photos)
    names = [Path(name).name for name in examples.photos.names[examples.photo_numbers].tolist()]
    boxes = np.round(examples.boxes_xyxy * [WIDTH, HEIGHT, WIDTH, HEIGHT]).tolist()
    found = zip(names, np.array(examples.names)[examples.classes], boxes, strict=True)
    assert sorted(found) == sorted((image, name, [x, y, x + w, y + h]) for image, name, (x, y, w, h) in things)
    assert examples.record().boxes == {"blue nut": 5, "red washer": 5}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_examples(tmp_path, photos, things, warnings, layout):
    (tmp_path / "export").mkdir()
    expected = read(write_rows(tmp_path / "examples.jsonl", things), photos).record()
    assert read(layout(tmp_path / "export", things), photos).record() == expected
    assert warnings == []


def test_a_box_a_name_and_a_photo_are_each_part_of_the_identity(tmp_path, photos, things):
    moved = [things[0]._replace(bbox=(1, 2, 30, 40)), *things[1:]]
    renamed = [each._replace(name=each.name.replace("nut", "bolt")) for each in things]
    digests = [
        read(write_rows(tmp_path / "e.jsonl", each), photos).record().sha256 for each in (moved, renamed, things)
    ]
    Image.new("RGB", (WIDTH, HEIGHT)).save(shutil.copytree(photos, tmp_path / "other") / things[0].image)
    assert len({*digests, read(tmp_path / "e.jsonl", tmp_path / "other").record().sha256}) == 4


def test_an_archives_own_photos_come_first_and_are_removed_afterwards(tmp_path, photos, things):
    write_coco(tmp_path / "export/result.json", things)
    for each in things:
        Image.open(photos / each.image).resize((2 * WIDTH, 2 * HEIGHT)).save(tmp_path / "export" / each.image)
    with open_examples(zipped(tmp_path / "export"), photos) as examples:
        assert examples.load(0, 0).size == (2 * WIDTH, 2 * HEIGHT)
    assert not Path(examples.photos.names[0]).exists()


def test_namesakes_are_told_apart_by_their_folders(tmp_path, photos, things):
    for folder, source in {"a": things[0], "b": things[2]}.items():
        (tmp_path / "images" / folder).mkdir(parents=True)
        shutil.copy(photos / source.image, tmp_path / "images" / folder / things[0].image)
    write_yolo(tmp_path / "export/labels/b", things[:2])
    (tmp_path / "export/classes.txt").write_text(CLASS_LIST)
    assert Path(read(tmp_path / "export", tmp_path / "images").photos.names[0]).parent.name == "b"
    with pytest.raises(ArcaError, match=r"a.part 0\.png or .*b.part 0\.png"):
        read(write_coco(tmp_path / "coco.json", things[:2]), tmp_path / "images")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "gasket", "bbox": (5, 5, 2, 30)}, "no usable example. Draw their boxes again.\n  gasket"),
        ({"name": "red washer"}, "The same thing is an example of two classes"),
        ({"name": "7"}, "Name each class in the words"),
        ({"name": "blue nut (large)", "bbox": (1, 1, 9, 9)}, "No phrase could tell these classes apart"),
        ({"image": "absent.png"}, "annotation 11: no photo absent"),
        ({"bbox": (200, 100, 90, 90)}, "do not fit their photo"),
        ({"bbox": (500, 100, 90, 90)}, "do not fit their photo"),
        ({"bbox": (1, 2, 3)}, r"export.zip.coco.json, annotation 11: \[1, 2, 3\] should be 4 numbers"),
    ],
)
def test_a_faulty_example_is_named(tmp_path, photos, things, change, message):
    write_coco(tmp_path / "my/coco.json", [*things, things[0]._replace(**change)])
    with pytest.raises(ArcaError, match=message):
        read(zipped(tmp_path / "my"), photos)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"part 0.txt": "0 .5 .5 .2 .2"}, "need a data.yaml or a classes.txt"),
        ({"part 0.txt": "2 .5 .5 .2 .2", "classes.txt": "a\nb"}, "line 1: classes.txt has no class 2"),
        ({"part 0.txt": "0 50 50 20 20", "classes.txt": "a"}, "should be fractions"),
        ({"part 0.txt": "0 .5 nan .2 .2", "classes.txt": "a"}, "should be all numbers"),
        ({"classes.txt": "a\nb", "data.yaml": "names: [b, a]"}, "number the classes differently"),
        ({"data.yaml": "names: [a"}, "data.yaml is not YAML"),
        ({"classes.txt": "a"}, "has no boxes"),
        ({"a.xml": "<annotation><object>"}, "is cut off"),
        ({"annotations.xml": "<annotations/>"}, "not a Pascal VOC file"),
        ({"a.json": '{"images": [{"id"'}, "is cut off"),
        ({"a.json": '[{"annotations": [], "data": {}}]'}, "Label Studio's own format"),
    ],
)
def test_a_faulty_export_is_explained(tmp_path, photos, things, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ArcaError, match=message):
        read(tmp_path, photos)


def test_slips_undrawn_classes_and_rare_ones_are_warned_of(tmp_path, photos, things, warnings):
    more = [things[0]._replace(bbox=(5, 5, 1, 0)), things[0]._replace(name="bolt", bbox=(0, 0, 9, 9))]
    more.append(things[0]._replace(name="Blue_Nut"))  # a repeat, in another spelling
    path = write_coco(tmp_path / "coco.json", things + more, more_categories=[{"id": 9, "name": "gasket"}])
    assert sorted(read(path, photos).record().boxes.values()) == [1, 5, 5]
    assert [each.splitlines()[1].split(": ")[-1].strip() for each in warnings] == [
        "'blue nut' is 1 x 0",
        "gasket",
        "'bolt' has 1",
    ]


def test_only_so_many_examples_of_a_class_are_used_and_counted(tmp_path, photos, things):
    many = [each._replace(bbox=(10 * step, 0, 9, 9)) for each in things[::2] for step in range(10)]
    record = read(write_rows(tmp_path / "many.jsonl", many + things[1::2]), photos).record()
    assert record.boxes == {"blue nut": MOST, "red washer": 5}
