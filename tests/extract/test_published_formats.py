import json
import os
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import torch

from arca.cache import ArcaError
from arca.extract.annotations import read_annotations
from arca.extract.annotations.names import dataset_of
from arca.extract.runtime.unpickling import load_pickle, load_tensors
from downloads import BOX, write_json, write_refer

PHOTO, TEXTS, CORNERS = "COCO_train2014_000000000072.jpg", ["left dog", "a cup"], [10, 20, 40, 60]
save_as_old_torch_did = partial(torch.save, _use_new_zipfile_serialization=False)


def refer(root):
    return write_refer(root / "refcoco+", {"unc": {"testA": [72]}})


def refclip(root):
    entry = {"iid": 72, "bbox": BOX, "cat_id": 0, "refs": TEXTS, "mask_id": 1}
    return write_json(root / "refcoco+.json", {"train": [], "testA": [entry]})


def transvg(root):
    entries = [(PHOTO, "1.pth", np.array(BOX), text, [("r1", ["dog"])]) for text in TEXTS]
    save_as_old_torch_did(entries, root / "unc+_testA.pth")
    return root


def minigpt(root):
    shared = {"img_id": "COCO_train2014_000000000072_4", "bbox": BOX, "height": 64, "width": 96}
    return write_json(root / "refcoco+_testA.json", [shared | {"sents": text} for text in TEXTS])


def mdetr(root):
    images = [{"id": n, "original_id": 72, "file_name": PHOTO, "caption": text} for n, text in enumerate(TEXTS)]
    annotations = [{"image_id": number, "bbox": BOX} for number in (1, 0)]
    return write_json(root / "finetune_refcoco+_testA.json", {"info": [], "images": images, "annotations": annotations})


def parquet(root):
    row = {"ann_id": 1, "sentences": [], "image_id": 72, "split": "testA", "captions": TEXTS, "bbox": CORNERS}
    (folder := root / "refcocoplus/data").mkdir(parents=True)
    table = pyarrow.Table.from_pylist([row | {"image_path": f"coco/train2014/{PHOTO}"}])
    pyarrow.parquet.write_table(table, folder / "test-00000-of-00001.parquet")
    return folder.parent


def summary(*paths):
    return [(row.image, row.text, list(row.bbox), row.split, row.dataset) for row in read_annotations(paths)]


@pytest.mark.parametrize("write", [refer, refclip, transvg, minigpt, mdetr, parquet])
def test_every_format_gives_the_same_rows(tmp_path, write):
    assert summary(write(tmp_path)) == [(PHOTO, text, BOX, "testA", "refcoco+") for text in TEXTS]


def test_referits_boxes_are_corners(tmp_path):
    for split in ("train", "trainval"):
        write_json(tmp_path / f"berkeley/referit_query_{split}.json", {"19579_2": ["sky"]})
    write_json(tmp_path / "berkeley/referit_bbox.json", {"19579_2": [10, 20, 39, 59], "1_1": [0, 0, 5, 5]})
    torch.save([("19579.jpg", "1.pth", CORNERS, "sky", [])], tmp_path / "referit_train.pth")
    torch.save([("19579.jpg", CORNERS, "sky")], tmp_path / "flickr_train.pth")
    for name, dataset in [("berkeley", "referit"), ("referit_train.pth", "referit"), ("flickr_train.pth", "flickr")]:
        assert summary(tmp_path / name) == [("19579.jpg", "sky", BOX, "train", dataset)]


def test_python_2_wrote_strings_as_bytes(tmp_path):
    (tmp_path / "refs.p").write_bytes(b"(lp0\nS'caf\\xc3\\xa9'\np1\naVna\xefve\np2\naL7L\na.")
    assert load_pickle(tmp_path / "refs.p") == ["café", "naïve", 7]


def test_several_schemes_must_be_chosen_from_and_never_mix(tmp_path):
    folder = write_refer(tmp_path / "refcocog", {"umd": {"train": [1]}, "google": {"val": [1]}})
    with pytest.raises(ArcaError, match=r"(?s)several split schemes.*refs\(google\)\.p'.*refs\(umd\)\.p'"):
        read_annotations([folder])
    assert {row[3:] for row in summary(folder / "refs(umd).p")} == {("train", "refcocog")}
    both = summary(*folder.glob("*.p"))
    assert {row[3:] for row in both} == {("train", "refcocog-umd"), ("val", "refcocog-google")}


def test_unusable_published_rows_are_counted_and_named(arca, tmp_path):
    entries = [{"iid": 1, "bbox": BOX, "refs": ["dog", "", "cat"]}, {"iid": 2, "refs": ["cup"]}]
    result = arca("inspect", write_json(tmp_path / "refcoco.json", {"val": entries}), "--json")
    assert json.loads(result.stdout)["splits"]["val"]["expressions"] == 2
    assert "2 of 4 rows" in result.stderr
    assert "val 1: text: has no word" in result.stderr
    assert "val 2: 'bbox' is missing" in result.stderr


def test_an_old_torch_file_gives_its_tensors_and_numbers(tmp_path):
    state, grid = torch.nn.BatchNorm2d(3).state_dict(), torch.rand(4, 6)
    state |= {"whole": grid, "view": grid[1:, ::2].T, "half": grid.half(), "empty": grid[:0].clone()}
    numbers = [np.float32(0.5), np.int64(-3), np.array([[1, 200], [3, 4]], ">i2", order="F")]
    save_as_old_torch_did([state, numbers], path := tmp_path / "old.pth")
    found_state, found_numbers = load_tensors(path)
    torch.testing.assert_close(found_state, state, rtol=0, atol=0)
    assert found_numbers == [0.5, -3, [[1, 200], [3, 4]]]


@pytest.mark.parametrize("length", [0, 3])
def test_an_old_torch_file_that_is_cut_off_is_refused(tmp_path, length):
    save_as_old_torch_did(torch.rand(length), path := tmp_path / "old.pth")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(EOFError):
        load_tensors(path)


def test_an_old_torch_file_with_objects_is_refused(tmp_path):
    save_as_old_torch_did(np.array([None]), path := tmp_path / "old.pth")
    with pytest.raises(pickle.UnpicklingError, match="an array of object"):
        load_tensors(path)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    "save", [torch.save, save_as_old_torch_did, lambda content, path: path.write_bytes(pickle.dumps(content))]
)
def test_reading_runs_no_code(tmp_path, monkeypatch, save):
    monkeypatch.chdir(tmp_path)
    save([Trap()], tmp_path / "unc_val.pth")
    with pytest.raises(ArcaError, match="plain data"):
        read_annotations(["unc_val.pth"])
    assert not (tmp_path / "sprung").exists()


def test_what_cannot_be_read_says_why(tmp_path):
    folder = refer(tmp_path)
    (cut_off := tmp_path / "refs(cut).p").write_bytes((folder / "refs(unc).p").read_bytes()[:50])
    (workbook := tmp_path / "rows.xlsx").write_bytes(b"PK\x03\x04")
    torch.save([("19579.jpg", "1.pth", CORNERS, "sky", [])], tmp_path / "mine_val.pth")
    for path, message in [
        (minigpt(tmp_path).rename(tmp_path / "refcoco.json"), "should have its one split in its name"),
        ((folder / "instances.json").rename(tmp_path / "moved.json"), "boxes but no phrases"),
        (folder, "needs instances.json beside it"),
        (cut_off, "cannot be read"),
        (workbook, r"rows\.xlsx cannot be read"),
        (tmp_path / "mine_val.pth", "needs referit or flickr in its name"),
        (write_json(tmp_path / "other.json", [1, 2]), "no format that arca reads"),
    ]:
        with pytest.raises(ArcaError, match=message):
            read_annotations([path])


@pytest.mark.parametrize(
    ("name", "dataset", "scheme"),
    [
        ("refcoco/refcocop.json", "refcoco+", ""),
        ("refcoco-plus_val.json", "refcoco+", ""),
        ("RefCOCO_g.json", "refcocog", ""),
        ("refcocog-umd.json", "refcocog", "umd"),
        ("gref_val.pth", "refcocog", "google"),
        ("unc/val.pth", "refcoco", ""),
        ("refcoco/anns/my data.json", "my_data", ""),
        ("datasets--jxu124--refcocog/snapshots/55319/data/test-0-of-1.parquet", "refcocog", ""),
    ],
)
def test_the_data_set_in_a_name(name, dataset, scheme):
    found = dataset_of(Path("/", name), by_folder=name.endswith("parquet"))
    assert (found["dataset"], found.get("scheme", "")) == (dataset, scheme)


def test_one_data_set_may_come_in_two_formats_but_no_split_twice(tmp_path):
    folder = write_refer(tmp_path / "refcoco+", {"unc": {"train": [1]}})
    assert {row[3:] for row in summary(folder, minigpt(tmp_path))} == {("train", "refcoco+"), ("testA", "refcoco+")}
    with pytest.raises(ArcaError, match=r"both hold the split 'testA' of 'refcoco\+'"):
        read_annotations([minigpt(tmp_path), refclip(tmp_path)])
