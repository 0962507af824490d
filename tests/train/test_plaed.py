"""PLAED on cached grids of generated scenes."""

import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import generalized_box_iou

import scenes
from arca.cache import ArcaError, Cache
from arca.evaluate import label, score_splits
from arca.evaluate.evaluator import Evaluator
from arca.extract.runtime.ranks import ALONE
from arca.train import fit
from arca.train.fitting import Fit
from arca.train.model.plaed import losses
from arca.train.model.plaed.batches import Targets
from arca.train.model.plaed.focus import commit
from arca.train.model.plaed.head import PlaedOutput
from arca.train.recipes import RECIPES
from arca.train.runs import Run

CPU = torch.device("cpu")


def fit_plaed(cache, out, settings=None, **options):
    settings = scenes.SMALL_PLAED | {"epochs": 1} | (settings or {})
    return fit(cache, out=out, recipe="plaed", settings=settings, device="cpu", **options)


def weights(run):
    return (run / "weights.safetensors").read_bytes()


def without_boxes(path, some_scenes):
    bare = [each._replace(rows=[dataclasses.replace(row, bbox=None) for row in each.rows]) for each in some_scenes]
    return scenes.write_cache(path, bare, settings=scenes.GRID_SETTINGS)


@pytest.mark.usefixtures("in_float32")
def test_it_learns_to_box_the_thing_that_is_named(tmp_path):
    cache = scenes.write_cache(tmp_path / "cache", scenes.generate(train=500, val=50), settings=scenes.GRID_SETTINGS)
    run = fit_plaed(
        cache, tmp_path / "run", {"epochs": 15, "made_phrases": 0, "learning_rate": 5e-3}, datasets=["attribute"]
    )
    scores = score_splits(run, datasets=["attribute"])["splits"]["val"]
    assert scores["accuracy"] > 60  # ignoring the phrase gives at most 50
    assert scores["recall_at_k"] is None


@pytest.fixture(scope="module")
def whole(grid_cache, tmp_path_factory):
    """A run with all its parts. Tests leave it as it is."""
    return fit_plaed(grid_cache, tmp_path_factory.mktemp("whole"))


@pytest.mark.parametrize(
    "change",
    [
        {"gate": False},
        {"boost": False},
        {"position_embeddings": False},
        {"self_layers": 0},
        {"cross_layers": 0},
        {"focus": False},
        {"informative_samples": 0},
        {"giou_weight": 0},
        {"l1_weight": 0},
        {"made_phrases": 0, "word_vectors": False},
    ],
)
def test_each_part_can_be_switched_off(whole, grid_cache, tmp_path, change):
    reduced = fit_plaed(grid_cache, tmp_path, change)
    assert weights(whole) != weights(reduced)
    assert score_splits(reduced)["splits"]["val"]["expressions"] == 24


def test_every_weight_gets_a_gradient_and_padding_takes_no_part(whole, grid_cache):
    run, cache = Run(whole), Cache(grid_cache)
    model, examples = run.load_model(CPU), Evaluator(run.record, cache, cache.expressions, CPU).examples
    alone, padded = (model(examples.batch(examples.sample(np.array(rows)))) for rows in ([0], [0, 5]))
    torch.testing.assert_close(alone.boxes_xyxy[0], padded.boxes_xyxy[0])

    (padded.boxes_xyxy.sum() + padded.confidence.sum()).backward()
    assert [name for name, each in model.named_parameters() if each.grad is None] == []


def test_the_box_loss_is_5_l1_and_2_giou():
    true_xyxy = torch.tensor([[0.1, 0.1, 0.5, 0.3], [0.6, 0.6, 0.8, 1.0]])
    guessed = torch.tensor([[0.2, 0.1, 0.4, 0.3], [0.1, 0.1, 0.3, 0.3]])
    output, recipe = PlaedOutput(guessed, torch.zeros(2), None, None), RECIPES["plaed-paper"]
    giou = generalized_box_iou(guessed, true_xyxy).diagonal()
    terms = losses.plaed_losses(output, Targets(true_xyxy, torch.ones(2)), recipe, progress=0)
    assert terms["l1"].item() == pytest.approx(5 * (0.2 + 1.3) / 2)
    assert terms["giou"].item() == pytest.approx(2 * (1 - giou).mean().item())

    # IoUs of 0.5 and 0 weigh 1.5 and 2 at the end, and labels count by their scores.
    late = losses.plaed_losses(output, Targets(true_xyxy, torch.ones(2)), recipe, progress=1)
    assert late["l1"].item() == pytest.approx(5 * (1.5 * 0.2 + 2 * 1.3) / 3.5)
    doubted = losses.plaed_losses(output, Targets(true_xyxy, torch.tensor([1.8, 0.2])), recipe, progress=0)
    assert doubted["l1"].item() == pytest.approx(5 * (0.9 * 0.2 + 0.1 * 1.3))


def test_self_training_sees_no_annotated_box_and_no_val_row(grid_cache, tmp_path):
    teacher = fit(grid_cache, out=tmp_path / "teacher", settings=scenes.SMALL, epochs=1)
    labels = label(teacher, out=tmp_path / "labels.jsonl")
    bare = without_boxes(tmp_path / "bare", scenes.generate(train=60, val=0))
    first, second = (fit_plaed(cache, tmp_path / str(n), labels=labels) for n, cache in enumerate([grid_cache, bare]))
    assert weights(first) == weights(second)
    assert (Run(first).record.boxes_trained_on, Run(first).record.labels_trained_on) == (0, 120)

    rows = [json.loads(line) for line in labels.read_text().splitlines()]
    labels.write_text("".join(json.dumps(row | {"score": 1 - row["score"]}) + "\n" for row in rows))
    with pytest.raises(ArcaError, match="rows_sha256"):
        fit_plaed(grid_cache, first, labels=labels)
    assert weights(fit_plaed(grid_cache, tmp_path / "reweighted", labels=labels)) != weights(first)


def test_rows_without_a_label_are_left_out(grid_cache, tmp_path):
    row = scenes.generate(train=1, val=0)[0].rows[0]
    (labels := tmp_path / "one.jsonl").write_text(json.dumps({"image": row.image, "text": row.text, "bbox": row.bbox}))
    for made, photos in [(0, 1), (2, 60)]:
        run = Run(fit_plaed(grid_cache, tmp_path / str(made), {"made_phrases": made}, labels=labels))
        assert (run.record.expressions, run.record.boxes_trained_on, len(run.train_photos().ids)) == (1, 1, photos)


def test_a_batchs_targets_are_the_labels_by_their_scores_and_then_the_made_phrases_anchors(grid_cache, tmp_path):
    some = scenes.generate(train=2, val=0)
    given = [{"image": each.name, "text": each.rows[0].text, "bbox": [40, 50, 80, 100]} for each in some]
    lines = (json.dumps(row | {"score": score}) + "\n" for row, score in zip(given, (0.1, 0.3), strict=True))
    (labels := tmp_path / "labels.jsonl").write_text("".join(lines))
    examples, random = Fit(Cache(grid_cache), RECIPES["plaed"], None, CPU, labels).examples, np.random.default_rng(0)
    draw = examples.sample(np.array([2, 0]), random)
    batch, targets = examples.step(draw, random, ALONE)
    likeliest = draw.made.fits.argmax(1)
    made = [some[photo].boxes_xyxy[anchor] for photo, anchor in zip([1] * 4 + [0] * 4, likeliest, strict=True)]
    np.testing.assert_allclose(
        targets.boxes_xyxy * torch.tensor(2 * scenes.SIZE), [[40, 50, 120, 150]] * 2 + made, 1e-5
    )
    assert targets.weights.tolist() == pytest.approx([1.5, 0.5] + [1] * 8)
    assert batch.own_photo.tolist() == [0, 1] + [0] * 4 + [1] * 4
    assert batch.has_states.tolist() == [True] * 2 + [False] * 8


def test_the_command_that_a_sweep_suggests_fits_its_best_trial(arca, grid_cache, tmp_path):
    labels = label(fit(grid_cache, out=tmp_path / "teacher", settings=scenes.SMALL, epochs=1), out=tmp_path / "l.jsonl")
    flags = "--recipe=plaed", "--labels", labels, "--epochs=1", "--vary=width=8", "--workers=1", "--json"
    result = arca("sweep", grid_cache, "--out", tmp_path / "my sweep", *flags)
    arca(*shlex.split(result.stderr.partition("To fit the best: arca ")[2])[:-1], tmp_path / "best")
    assert weights(tmp_path / "best") == weights(Path(json.loads(result.stdout)["settings"][0]["trials"][0]["run"]))


def test_a_box_between_two_candidates_is_not_given():
    small, large = [0.0, 0.0, 0.1, 0.1], [0.5, 0.5, 1.0, 1.0]
    focus = commit(torch.tensor([[0.4, 0.2, 0.2, 0.2]]).log(), torch.tensor([[small, large, large, large]]))
    assert focus.softmax(1)[0].tolist() == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": "something else"}, "No train row of"),
        ({"split": "val"}, "No train row of"),
        ({"score": 0}, "a score above 0"),
        ({"score": 80}, "from 0 to 1"),
        ({"bbox": [500, 0, 300, 300]}, "do not fit their photo"),
    ],
)
def test_unfit_labels_are_refused(grid_cache, tmp_path, changes, message):
    row = scenes.generate(train=1, val=0)[0].rows[0]
    fields = {"image": row.image, "text": row.text, "bbox": row.bbox} | changes
    (labels := tmp_path / "one.jsonl").write_text(json.dumps(fields))
    with pytest.raises(ArcaError, match=message):
        fit_plaed(grid_cache, tmp_path / "run", labels=labels)


def test_what_it_lacks_is_named(grid_cache, scene_cache, tmp_path):
    out = tmp_path / "run"
    with pytest.raises(ArcaError, match=r"arca label RUN.*--labels"):
        fit_plaed(without_boxes(tmp_path / "bare", scenes.generate(train=4, val=0)), out)
    with pytest.raises(ArcaError, match="--preset plaed"):
        fit_plaed(scene_cache, out)
    with pytest.raises(ArcaError, match="--images"):
        fit(grid_cache, out=out, recipe="plaed-paper")
    with pytest.raises(ArcaError, match="--labels goes with"):
        fit(grid_cache, out=out, labels="labels.jsonl")
    assert not out.exists()
