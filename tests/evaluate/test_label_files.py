import json

import pytest
from pycocotools.coco import COCO

from arca.cache import ArcaError, Cache
from arca.evaluate import label, score_splits
from arca.extract.annotations import read_annotations
from arca.train import fit

FORMULA = '=HYPERLINK("x"), left dog'


@pytest.fixture
def run(project):
    project.rows = [{"image": row["image"], "text": row["text"]} for row in project.rows]
    project.rows[0]["text"] = FORMULA
    return fit(project.extract(), out=project.root / "run", epochs=1)


def test_pycocotools_reads_the_boxes(run, project):
    coco = COCO(label(run, out=project.root / "coco.json", file_format="coco"))
    found = [
        (coco.imgs[box["image_id"]]["file_name"], box["attributes"]["text"], tuple(box["bbox"]))
        for box in coco.anns.values()
    ]
    assert found == [(row.image, row.text, row.bbox) for row in read_annotations([label(run, out=project.root / "l")])]
    assert (coco.imgs[1]["width"], coco.imgs[1]["height"], len(coco.getImgIds(catIds=[1]))) == (70, 90, 6)
    assert len(coco.loadRes(coco.dataset["annotations"]).anns) == 12


def test_csv_keeps_text_as_text(run, project):
    path = label(run, out=project.root / "labels.csv")
    assert """,\"'=HYPERLINK""" in path.read_text()
    assert read_annotations([path])[0].text == FORMULA


@pytest.mark.parametrize("tool", ["cvat", "fiftyone"])
def test_a_corrected_file_becomes_val_and_leaves_train(run, project, tool):
    path = label(run, out=project.root / "coco.json", file_format="coco")
    content = json.loads(path.read_text())
    content["annotations"] = content["annotations"][:3]
    content["annotations"][0]["bbox"] = [1, 2, 30, 40]
    for box in content["annotations"]:
        box.update(
            box.pop("attributes") if tool == "fiftyone" else {"attributes": box["attributes"] | {"occluded": False}}
        )
    path.write_text(json.dumps(content))

    with pytest.raises(ArcaError, match="as --val"):
        score_splits(run, project.extract(annotations=path))
    cache = Cache(project.extract(val=path))
    val, train = cache.select(["val"]), cache.select(["train"])
    assert (val.texts[0], val.boxes_xyxy[0].tolist()) == (FORMULA, [1, 2, 31, 42])
    assert (len(train), set(train.photos) & set(val.photos)) == (8, set())
    assert score_splits(run)["splits"]["val"]["expressions"] == 3
    with pytest.raises(ArcaError, match="not a file of predictions as `label` left it"):
        label(run, out=path, file_format="coco")


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.csv"])
def test_only_an_edited_file_is_val_and_only_an_unedited_one_is_replaced(run, project, name):
    path = label(run, out=project.root / name)
    with pytest.raises(ArcaError, match="scored against itself"):
        project.extract(val=path)
    path.write_text(edited := path.read_text().replace("left dog", "right dog"))
    with pytest.raises(ArcaError, match="exists"):
        label(run, out=path)
    assert path.read_text() == edited


def test_val_takes_no_test_photo_drops_no_other_truth_and_may_come_alone(project):
    project.rows[-1]["split"] = project.rows[-2]["split"] = "test"
    rows = [{"image": f"{n}.png", "text": "left dog", "bbox": [1, 2, 30, 40]} for n in (4, 5)]
    (path := project.root / "corrected.jsonl").write_text("\n".join(map(json.dumps, rows)))
    val = Cache(project.extract(val=path)).select(["val"])
    assert val.boxes_xyxy.tolist() == [[5, 6, 45, 36], [1, 2, 31, 42]]
    with pytest.raises(ArcaError, match="would be dropped"):
        project.extract(annotations=[], val=path)
    for _ in range(2):
        cache = Cache(project.extract(annotations=[], val=path, out=project.root / "bare"))
    assert cache.expressions.splits.tolist() == ["train"] * 4 + ["val"] * 2
