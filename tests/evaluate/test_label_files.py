import json
import shutil

import pytest
from pycocotools.coco import COCO

from annotation_tools import CORRECTED_BOX, correct_in_datumaro
from arca.cache import ArcaError, Cache
from arca.evaluate import label, score_splits
from arca.extract.annotations import read_annotations
from arca.train import fit
from project import snapshot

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


def test_excel_is_told_that_the_text_is_utf_8(project):
    project.rows[0]["text"], project.rows[1]["text"] = "chat à gauche", "'=x"
    path = label(fit(project.extract(), out=project.root / "run", epochs=1), out=project.root / "labels.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbfimage,")
    assert [row.text for row in read_annotations([path])[:2]] == ["chat à gauche", "'=x"]


def test_a_file_is_what_its_name_says(run, project, arca):
    rows = [json.loads(line) for line in label(run, out=project.root / "l.jsonl").read_text().splitlines()]
    assert json.loads(label(run, out=project.root / "l.json").read_text()) == rows
    for name, *flags in [
        ["l.xlsx"],
        ["l.parquet", "--format=jsonl"],
        ["l.csv", "--format=coco"],
        ["l.zip", "--format=csv"],
    ]:
        assert arca("label", run, "--out", project.root / name, *flags).exit_code == 1
        assert not (project.root / name).exists()


def test_the_round_trip_through_datumaro(project):
    (project.photos / "park").mkdir()
    (project.photos / "0.png").rename(project.photos / "park/0.png")
    project.rows[0]["image"] = project.rows[1]["image"] = "park/0.png"
    run, exported = fit(project.extract(), out=project.root / "run", epochs=1), project.root / "corrected.zip"
    archive = label(run, splits=["train"], out=project.root / "predicted.zip")

    imported = correct_in_datumaro(archive, exported, ["park/0.png", "1.png"], corrections=0)
    assert sorted(imported) == [
        (row.image.removesuffix(".png"), row.text, pytest.approx(row.bbox, abs=0.011))
        for row in sorted(read_annotations([archive]), key=lambda row: (row.image, row.text))
    ]
    with pytest.raises(ArcaError, match=r"All 4 boxes in .*corrected\.zip are predictions, unchanged"):
        project.extract(val=exported)

    correct_in_datumaro(archive, exported, ["park/0.png", "1.png"])
    project.rows = project.rows[:8]
    cache = Cache(project.extract(val=exported))
    val = cache.select(["val"])
    assert sorted(cache.photos.names[val.photos].tolist()) == ["1.png"] * 2 + ["park/0.png"] * 2
    assert [1, 2, 31, 42] in val.boxes_xyxy.tolist()
    assert score_splits(run)["splits"]["val"]["unchanged"] == 75


@pytest.mark.parametrize("rounding", [float, lambda value: round(value, 1), round, int, lambda value: value + 1])
def test_a_copy_with_nothing_corrected_is_refused_and_replaces_nothing(run, project, rounding):
    rows = [json.loads(line) for line in label(run, out=project.root / "l.jsonl").read_text().splitlines()]
    copies = [{"text": row["text"], "image": row["image"], "bbox": list(map(rounding, row["bbox"]))} for row in rows]
    (path := project.root / "copy.json").write_text(
        json.dumps([row for row in copies[::-1] if min(row["bbox"][2:]) > 1])
    )
    before = snapshot(project.cache)
    with pytest.raises(ArcaError, match="predictions, unchanged"):
        project.extract(val=path)
    assert snapshot(project.cache) == before


def test_every_score_comes_with_the_share_that_was_left_unchanged(run, project, arca):
    rows = [json.loads(line) for line in label(run, out=project.root / "l.jsonl").read_text().splitlines()][:4]
    rows[0]["bbox"] = CORRECTED_BOX
    (path := project.root / "corrected.json").write_text(json.dumps(rows))
    cache, page = project.extract(val=path), project.root / "report.html"
    for command in [
        ["fit", cache, "--out", project.root / "again", "--epochs=1"],
        ["score-splits", project.root / "again"],
        ["sweep", cache, "--out", project.root / "sweep", "--epochs=1", "--workers=1"],
    ]:
        assert arca(*command).output.count("val: 75% of the true boxes are predictions") == 1
    arca("report", run, "--images", project.photos, "--out", page)
    assert "75% of the true boxes are predictions" in page.read_text()


def test_plaeds_own_boxes_give_no_score(project):
    run = fit(project.extract_grids(), out=project.root / "run", recipe="plaed", epochs=1)
    copy = shutil.copy(label(run, splits=["val"], out=project.root / "l.jsonl"), project.root / "copy.jsonl")
    with pytest.raises(ArcaError, match=r"All 4 boxes in the split 'val' .* are this run's own predictions"):
        score_splits(run, project.extract_grids(val=copy))


def test_names_that_lost_their_folders_find_their_photos(project):
    for folder, number in [("a", 0), ("b", 1)]:
        (project.photos / folder).mkdir()
        (project.photos / f"{number}.png").rename(project.photos / folder / "5.png")
    for row in project.rows[:4]:
        row["image"] = {"0.png": "a/5.png", "1.png": "b/5.png"}[row["image"]]
    path, row = project.root / "corrected.jsonl", {"image": "5.png", "bbox": CORRECTED_BOX}
    path.write_text(json.dumps(row | {"text": "The CUP by b!"}))
    cache = Cache(project.extract(val=path))
    assert cache.photos.names[cache.expressions.photos[-1]] == "b/5.png"
    for changes in ({"text": "a new phrase"}, {"image": "./5.png", "text": "left dog"}):
        path.write_text(json.dumps(row | changes))
        cache = Cache(project.extract(val=path))
        assert cache.photos.names[cache.expressions.photos[-1]] == "5.png"
    path.write_text(json.dumps(row | {"text": "left dog"}))
    with pytest.raises(ArcaError, match=r"(?s)rel_dir.*5\.png: a/5\.png or b/5\.png or 5\.png"):
        project.extract(val=path)
