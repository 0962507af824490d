"""Masks in predictions, drawings, label files and exports."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from arca.cache import ArcaError
from arca.evaluate import Grounder, draw, export, inspect, label, predict, score_splits
from arca.evaluate.prediction.masks import to_polygon, to_run_lengths
from arca.extract import segmenter
from arca.extract.annotations import read_annotations
from arca.extract.sam import Sam
from matches import PHRASES, match_by_length
from project import noise_photo


@pytest.fixture(autouse=True)
def _tiny_segmenter(monkeypatch, models):
    match_by_length(monkeypatch)
    monkeypatch.setitem(segmenter.REGISTRY.aliases, segmenter.DEFAULT_SEGMENTER, str(models["sam2"]))


@pytest.fixture
def encodings(monkeypatch):
    """The sizes of the photos that the segmenter has encoded."""
    sizes, encode = [], Sam.encode
    monkeypatch.setattr(Sam, "encode", lambda sam, image, size: sizes.append(size) or encode(sam, image, size))
    return sizes


@pytest.fixture
def left_halves(monkeypatch):
    """Each box's mask is its left half."""

    def masks(sam, encoding, boxes_xyxy):
        return np.array([left_half((*box[:2], *box[2:] - box[:2]), encoding.photo_size) for box in boxes_xyxy])

    monkeypatch.setattr(Sam, "masks", masks)


def left_half(bbox, size):
    (x, y, width, height), mask = bbox, np.zeros(size[::-1], bool)
    mask[int(y) : int(y + height) + 1, int(x) : int(x + width / 2) + 1] = True
    return mask


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_a_photo_is_encoded_once_and_only_for_masks(photo_run, encodings, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise_photo(0, (2400, 2100)).save(path := tmp_path / "phone.jpg", exif=exif)
    plain, grounder = Grounder(photo_run[1]), Grounder(photo_run[1], masks=True)
    expected = plain(path, PHRASES)
    assert (expected[0].mask, encodings) == (None, [])
    found = [grounder(path, phrase) for phrase in PHRASES]
    assert (found[0].bbox, encodings) == (expected[0].bbox, [(2100, 2400)])
    masks = [each.mask for answer in found for each in (answer, *answer.matches)]
    assert [(mask.shape, mask.dtype) for mask in masks] == [((2400, 2100), bool)] * 6
    (again,) = grounder([plain.encode(path)], PHRASES[0])
    assert np.array_equal(again.mask, found[0].mask)
    with pytest.raises(ArcaError, match="masks=True"):
        plain.with_masks(path, expected)


@pytest.mark.usefixtures("left_halves")
def test_each_box_in_the_json_has_its_own_mask(arca, photo_run):
    project, run = photo_run
    (found,) = json.loads(
        arca("predict", run, project.photos / "0.png", "left dog", "--top=3", "--masks", "--json").stdout
    )
    for box in (found, found["related"], *found["matches"], *found["alternatives"]):
        assert np.array_equal(coco_masks.decode(box["mask"]), left_half(box["bbox"], (70, 90)))


@pytest.mark.usefixtures("left_halves")
def test_a_drawing_tints_the_mask_alone(photo_run):
    plain, grounder = Grounder(photo_run[1]), Grounder(photo_run[1], masks=True)
    photo = grounder.encode(noise_photo(0, (768, 512)))  # the drawing's own size
    found = grounder(photo, "cup")
    changed = (np.array(draw(photo, found)) != np.array(draw(photo, plain(photo, "cup")))).any(2)
    assert changed.any()
    assert not (changed & ~found.mask).any()


@pytest.mark.usefixtures("left_halves")
def test_label_files_carry_the_masks(photo_run, tmp_path, encodings):
    import datumaro
    import supervision

    photos, run = photo_run[0].photos, photo_run[1]
    options = {"images": photos, "phrases": PHRASES, "masks": True}
    rows = read_annotations([label(run, out=tmp_path / "labels.jsonl", **options)])[:3]
    expected = [left_half(bbox, (70, 90)) for row in rows for bbox in row.boxes]
    assert np.array_equal([coco_masks.decode(each) for row in rows for each in row.outlines], expected)
    assert len(encodings) == 6

    shutil.unpack_archive(label(run, out=tmp_path / "coco.zip", **options), tmp_path / "coco")
    coco = tmp_path / "coco/annotations/instances_default.json"
    found = supervision.DetectionDataset.from_coco(str(photos), str(coco)).annotations[str(photos / "0.png")]
    assert np.array_equal(found.mask, expected)
    assert found.data["area"].tolist() == [mask.sum() for mask in expected]
    item = datumaro.Dataset.import_from(str(tmp_path / "coco"), "coco").get("0", "default")
    assert np.array_equal([each.image for each in item.annotations if isinstance(each, datumaro.Mask)], expected)

    yolo = label(run, out=tmp_path / "yolo", file_format="yolo", **options)
    dataset = supervision.DetectionDataset.from_yolo(str(photos), str(yolo), str(yolo / "data.yaml"))
    found = dataset.annotations[str(photos / "0.png")]
    assert found.class_id.tolist() == [0, 0, 2]
    corners = [coco_masks.toBbox(to_run_lengths(mask)).reshape(2, 2).cumsum(0).ravel() for mask in expected]
    np.testing.assert_allclose(found.xyxy, corners, atol=0.6)

    encodings.clear()
    label(run, out=tmp_path / "nothing.jsonl", **options | {"phrases": PHRASES[1]})
    assert not encodings


@pytest.mark.usefixtures("left_halves")
def test_a_caches_rows_are_outlined_from_its_photos(photo_run, tmp_path, encodings):
    project, run = photo_run
    with pytest.raises(ArcaError, match="--masks needs the photos"):
        label(run, out=tmp_path / "labels.jsonl", masks=True)
    rows = read_annotations([label(run, out=tmp_path / "labels.jsonl", masks=True, images=project.photos)])
    for row in rows:
        size = Image.open(project.photos / row.image).size
        assert np.array_equal(coco_masks.decode(row.outlines[0]), left_half(row.bbox, size))
    assert (len(rows), len(encodings)) == (12, 6)


@pytest.mark.usefixtures("left_halves")
def test_masks_are_scored_against_outlines_of_every_form(arca, photo_run, project, encodings):
    run, size = photo_run[1], (96, 64)
    bbox = Grounder(run)(project.photos / "5.png", "left dog").bbox
    mask = left_half(bbox, size)
    area, whole = mask.sum(), 96 * 64
    truths = [
        (bbox, to_run_lengths(mask.repeat(2, 0).repeat(2, 1))),  # drawn on a larger copy
        (bbox, [[0, 0, 96, 0, 96, 64, 0, 64]]),
        ([0, 0, 2, 2], {"size": [64, 96], "counts": [0, whole]}),
        (bbox, None),
    ]
    row = {"image": "5.png", "text": "left dog", "split": "val"}
    project.rows[8:] = [row | {"bbox": box, "segmentation": outline} for box, outline in truths]
    (project.photos / "4.png").write_text("damaged")
    project.rows.append(row | {"image": "4.png", "bbox": [0, 0, 9, 9], "segmentation": [[0, 0, 10, 0, 10, 10, 0, 10]]})
    with pytest.raises(ArcaError, match="1 of 6 photos could not be decoded"):
        project.extract()
    cache = project.cache
    scores = score_splits(run, cache, masks=True, images=project.photos)["splits"]["val"]
    expected = {
        "mask_expressions": 4,
        "mask_mean_iou": 100 * (1 + 2 * area / whole) / 4,
        "mask_overall_iou": 100 * 3 * area / (area + 2 * whole + 100),
        "mask_iou_where_right": 100 * (1 + area / whole) / 2,
    }
    for part in (scores, scores["by_dataset"]["default"]):
        assert {key: part[key] for key in expected} == pytest.approx(expected, abs=0.01)
    assert (scores["accuracy"], len(encodings)) == (60, 1)
    table = arca("score-splits", run, cache, "--masks", "--images", project.photos).stdout
    assert re.search(rf"mask mIoU.*val +default +4 +{scores['mask_mean_iou']:.1f}", table, re.DOTALL)


def test_masks_are_not_scored_without_photos_or_outlines(photo_run, tmp_path):
    project, run = photo_run
    for source, images, message in [
        (run, None, "--masks needs the photos"),
        (run, project.photos, "none of the rows to score has an outline"),
        (label(run, out=tmp_path / "labels.jsonl"), project.photos, "Leave out --masks"),
    ]:
        with pytest.raises(ArcaError, match=message):
            score_splits(source, project.cache, masks=True, images=images)


def test_one_polygon_keeps_parts_and_holes():
    rows, columns = np.indices((120, 160))
    distances = np.hypot(rows - 60, columns - 60)
    mask = ((distances < 50) & (distances > 20)) | ((columns > 130) & (rows < 30))
    filled = coco_masks.decode(coco_masks.frPyObjects([to_polygon(to_run_lengths(mask)).ravel().tolist()], 120, 160))
    assert iou(filled[..., 0] > 0, mask) > 0.98
    assert to_polygon(to_run_lengths(mask & False)).shape == (0, 2)


def test_an_export_can_hold_the_segmenter(photo_run, tmp_path, monkeypatch):
    project, run = photo_run
    question = project.photos / "0.png", PHRASES
    expected = predict(run, *question, masks=True)
    without, exported = export(run, out=tmp_path / "without"), export(run, out=tmp_path / "with", masks=True)
    monkeypatch.setitem(segmenter.REGISTRY.aliases, segmenter.DEFAULT_SEGMENTER, str(tmp_path / "gone"))
    moved = export(exported, out=tmp_path / "again").rename(tmp_path / "moved")
    shutil.rmtree(exported)
    assert predict(moved, *question, masks=True) == expected
    with pytest.raises(ArcaError, match=r"segmenter .*gone"):
        predict(without, *question, masks=True)
    next(moved.glob("models/sam2*/*.safetensors")).write_text("damaged")
    with pytest.raises(ArcaError, match="no longer has the weights"):
        inspect(moved, verify=True)
