"""Photos that a run was trained on are counted in its scores, however they were saved again."""

import json
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from skimage import data

from arca.cache import ArcaError
from arca.evaluate import export, inspect, score_splits
from arca.extract.photos.fingerprints import fingerprint, have_near_duplicates
from arca.train import fit

PHOTOS = [Image.fromarray(getattr(data, name)()).convert("RGB") for name in ("chelsea", "coffee", "rocket", "camera")]


def as_jpeg(photo):
    photo.save(content := BytesIO(), "JPEG", quality=20)
    return Image.open(content)


@pytest.mark.parametrize(
    "change",
    [
        as_jpeg,
        lambda photo: as_jpeg(photo.resize((150, 150))),
        lambda photo: photo.convert("L"),
        lambda photo: ImageEnhance.Brightness(photo).enhance(0.7),
        *(lambda photo, way=way: photo.transpose(way) for way in Image.Transpose),
    ],
)
def test_a_changed_copy_is_a_near_duplicate_and_another_photo_is_not(change):
    copies = np.stack([fingerprint(change(photo)) for photo in [*PHOTOS, Image.new("RGB", (9, 9))]])
    originals = np.stack([fingerprint(photo) for photo in [*PHOTOS[:2], Image.new("RGB", (9, 9), "white")]])
    assert have_near_duplicates(copies, originals).tolist() == [True, True, False, False, False]


def test_a_fixed_cameras_photos_are_no_copies_of_each_other():
    def with_a_piece(x):
        (photo := PHOTOS[1].copy()).paste("black", (x, 180, x + 25, 205))
        return photo

    seen = np.stack([fingerprint(with_a_piece(x)) for x in range(0, 400, 50)])
    new = np.stack([fingerprint(with_a_piece(450)), fingerprint(as_jpeg(with_a_piece(100)))])
    assert have_near_duplicates(new, seen).tolist() == [False, True]


def test_scores_count_a_train_photo_that_was_saved_again(arca, project):
    Image.open(project.photos / "1.png").save(project.photos / "5.png", "JPEG")
    run = project.root / "run"
    assert "1 train photos are also in a val" in arca("fit", project.extract(), "--out", run, "--epochs=1").stderr
    project.rows = project.rows[8:]
    elsewhere = project.extract(out=project.root / "val alone")
    assert "trained on 1 of its 2 photos, counting 1 near-duplicates" in arca("score-splits", run, elsewhere).stdout

    record = json.loads((run / "run.json").read_text()) | {"format_version": 1}
    del record["photos_sha256"]
    (run / "run.json").write_text(json.dumps(record))
    (run / "train_fingerprints.safetensors").unlink()
    found = [score_splits(run, cache)["splits"]["val"]["near_duplicates"] for cache in (project.cache, elsewhere)]
    assert found == [1, None]
    (run / "train_photos.txt").write_text("")
    with pytest.raises(ArcaError, match="damaged"):
        inspect(run, verify=True)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("train_photos.txt", lambda path: path.write_text("")),
        ("train_photos.txt", lambda path: path.write_text(path.read_text().partition("\n")[2])),
        ("train_photos.txt", lambda path: path.unlink()),
        ("train_fingerprints.safetensors", lambda path: path.write_text("")),
        ("train_fingerprints.safetensors", lambda path: path.unlink()),
    ],
)
def test_a_damaged_list_of_photos_hides_nothing(scene_run, tmp_path, name, damage):
    damage((run := shutil.copytree(scene_run, tmp_path / "run")) / name)
    for command in (score_splits, lambda run: inspect(run, verify=True), lambda run: export(run, out=tmp_path / "out")):
        with pytest.raises(ArcaError, match=f"{name} is (missing|damaged)"):
            command(run)


def test_verify_checks_an_exports_models_and_its_metrics(project):
    model = export(fit(project.extract(), out=project.root / "run", epochs=2), out=project.root / "model")
    assert inspect(model, verify=True)["verified"]
    next(model.glob("models/dinov2-*/model.safetensors")).write_text("")
    with pytest.raises(ArcaError, match="no longer has the weights"):
        inspect(model, verify=True)
    (model / "metrics.jsonl").write_text("")
    with pytest.raises(ArcaError, match="is cut off"):
        inspect(model, verify=True)
