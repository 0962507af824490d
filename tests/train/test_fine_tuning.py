"""PLAED with backbones that train."""

import numpy as np
import pytest
import torch
from PIL import Image

from arca.cache import ArcaError, Cache
from arca.evaluate import score_splits
from arca.extract.runtime.ranks import ALONE
from arca.train import fit
from arca.train.fitting import Fit
from arca.train.model.plaed.augmentation import augment
from arca.train.model.plaed.backbones import Backbones
from arca.train.recipes import RECIPES
from arca.train.runs import Run
from project import TINY_TUNING, noise_photo

CPU = torch.device("cpu")


def tune(project, name, settings=None, **options):
    settings = TINY_TUNING | (settings or {})
    return fit(
        project.cache,
        out=project.root / name,
        recipe="plaed-paper",
        settings=settings,
        images=project.photos,
        **options,
    )


def moves(run):
    """How far each backbone's weights went, at most."""
    run = Run(run)
    before = Backbones(run.record.features, run.record.recipe, CPU).state_dict()
    after = run.load_model(CPU).backbones.state_dict()
    parts = ("visual", "language")
    return [
        max((after[key] - before[key]).abs().max().item() for key in before if key.startswith(each)) for each in parts
    ]


@pytest.mark.parametrize(
    ("expert", "settings"), [("detr", {}), ("detr", {"detr_encoder": True}), ("timm", {}), ("dinov2", {})]
)
def test_both_backbones_train_at_their_own_rate(project, expert, settings):
    project.extract_grids(experts=[str(project.models[expert])])
    one_step = settings | {"epochs": 1, "weight_decay": 0, "backbone_learning_rate": 1e-5}
    assert moves(tune(project, "run", one_step)) == pytest.approx([1e-5, 1e-5], rel=0.05)  # Adam's first step


@pytest.mark.usefixtures("in_float32")
def test_it_memorises_a_few_photos(project):
    for number, row in enumerate(project.rows):
        row["bbox"] = [4 * (number % 5), 30 * (number % 2), 25 + 2 * number, 30]
    project.extract_grids()
    rates = {"learning_rate": 3e-3, "backbone_learning_rate": 3e-3}
    run = tune(project, "run", {"epochs": 400, "augment": False, "dropout": 0} | rates)
    assert score_splits(run, splits=["train"])["splits"]["train"]["accuracy"] == 100


def test_an_interrupted_fit_resumes_to_the_same_weights(project):
    def interrupt(run, model, epoch):
        if epoch == 2:
            raise KeyboardInterrupt

    project.extract_grids()
    with pytest.raises(KeyboardInterrupt):
        tune(project, "broken", on_epoch=interrupt)
    resumed, unbroken = ((tune(project, name) / "weights.safetensors").read_bytes() for name in ("broken", "unbroken"))
    assert resumed == unbroken


def test_a_photo_that_changed_or_went_is_named(project):
    project.extract_grids()
    noise_photo(99).save(project.photos / "1.png")
    with pytest.raises(ArcaError, match=r"1\.png has changed"):
        tune(project, "run")
    (project.photos / "5.png").unlink()
    with pytest.raises(ArcaError, match=r"(?s)1 of 2 photos are missing.*5\.png"):
        tune(project, "run")
    (project.photos / "1.png").unlink()
    with pytest.raises(ArcaError, match=r"(?s)1 of 4 photos are missing.*1\.png"):
        tune(project, "run")


def test_a_flip_exchanges_whole_words_only_and_a_place_is_never_cropped():
    words = ["bright", "leftover", "on", "left", "of", "rightmost"]
    results = [augment(words, np.array([0.1, 0.2, 0.4, 0.9]), np.random.default_rng(seed)) for seed in range(20)]
    assert {(view.mirrored, " ".join(said), *box.round(6)) for view, said, box in results} == {
        (False, "bright leftover on left of rightmost", 0.1, 0.2, 0.4, 0.9),
        (True, "bright leftover on right of leftmost", 0.6, 0.2, 0.9, 0.9),
    }


def test_a_crop_keeps_the_whole_target_and_its_box_follows():
    photo, cropped = Image.new("L", (400, 200)), 0
    photo.paste(255, (40, 60, 200, 160))
    for seed in range(20):
        view, _, box = augment(["dog"], np.array([0.1, 0.3, 0.5, 0.8]), np.random.default_rng(seed))
        assert view.of(photo, 300).point(lambda value: value > 127).getbbox() == pytest.approx(300 * box, abs=1)
        cropped += view.crop_xyxy != (0, 0, 1, 1)
    assert 5 < cropped < 15


@pytest.mark.parametrize("text", ["man right behind the dog", "orange at 3 o clock"])
def test_what_a_flip_would_falsify_is_not_flipped(text):
    box = np.array([0.1, 0.2, 0.4, 0.9])
    assert not any(augment(text.split(), box, np.random.default_rng(seed))[0].mirrored for seed in range(20))


@pytest.mark.parametrize(
    ("text", "variants"), [("left dog", {"left dog", "right dog"}), ("Hund links", {"hund links"})]
)
def test_a_batchs_pictures_phrases_and_boxes_change_together(project, text, variants):
    for row in project.rows:
        photo = Image.new("RGB", (100, 50), (0, int(row["image"][0]), 0))
        photo.paste("red", (10, 10, 40, 30))
        photo.save(project.photos / row["image"])
        row |= {"text": text, "bbox": [10, 10, 30, 20]}
    recipe, random = RECIPES["plaed-paper"].changed(TINY_TUNING), np.random.default_rng(0)
    examples = Fit(Cache(project.extract_grids()), recipe, None, CPU, images=project.photos).examples
    batch, targets = examples.step(examples.sample(np.arange(8)), random, ALONE)
    for photo, words, box in zip(batch.own_photo, batch.phrases, targets.boxes_xyxy, strict=True):
        red = batch.pictures[photo].getchannel("R").point(lambda value: value > 127).getbbox()
        assert red == pytest.approx((64 * box).tolist(), abs=1)
        assert ("right" in words) == (red[0] > 32)
    assert set(map(" ".join, batch.phrases)) == variants
