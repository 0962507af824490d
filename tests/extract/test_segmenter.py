"""The segmenter, on a tiny random SAM."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from arca.cache import ArcaError
from arca.extract.sam import PROMPTS_AT_ONCE
from arca.extract.segmenter import describe_segmenter, load_segmenter

PHOTO = Image.fromarray(data.chelsea()).resize((90, 60))
BOXES_XYXY = np.array([[10.5, 5, 70, 50.2], [-4, -4, 99, 66], [40, 20, 88, 58]], np.float32)


@pytest.fixture(scope="module")
def sam(models):
    with patch("arca.extract.sam.fastest_dtype", return_value=torch.float32):
        return load_segmenter(describe_segmenter(str(models["sam2"]), size=64), "cpu")


def test_masks_are_those_of_transformers_own_forward_within_each_box(sam):
    pixels = sam.normalise(torch.from_numpy(sam.framing.inputs([PHOTO])[0]))
    prompts = torch.from_numpy(BOXES_XYXY / [90, 60, 90, 60] * 64).float()[None]
    logits = sam.model(pixels, input_boxes=prompts, multimask_output=False).pred_masks[0]
    expected = torch.nn.functional.interpolate(logits, (60, 90), mode="bilinear")[:, 0].numpy() > 0
    within = np.zeros_like(expected)
    within[0, 5:51, 10:70] = within[1] = within[2, 20:58, 40:88] = True
    masks = sam.masks(sam.encode(PHOTO), BOXES_XYXY)
    assert masks.dtype == bool
    assert np.array_equal(masks, expected & within)
    assert (expected & ~within).any()
    assert 0 < masks[1].mean() < 1


def test_any_number_of_boxes_serves(sam):
    encoding = sam.encode(PHOTO)
    assert sam.masks(encoding, np.empty((0, 4))).shape == (0, 60, 90)
    many = sam.masks(encoding, np.tile(BOXES_XYXY, (PROMPTS_AT_ONCE, 1)))
    assert np.array_equal(many, np.tile(sam.masks(encoding, BOXES_XYXY), (PROMPTS_AT_ONCE, 1, 1)))


def test_a_smaller_copy_gives_masks_at_the_size_of_the_original(sam):
    large = sam.masks(sam.encode(PHOTO, (270, 180)), 3 * BOXES_XYXY[1])
    assert (large[:, 1::3, 1::3] == sam.masks(sam.encode(PHOTO), BOXES_XYXY[1])).mean() > 0.999


def test_threads_do_not_disturb_each_other(sam):
    def outline(angle):
        return sam.masks(sam.encode(PHOTO.rotate(angle)), BOXES_XYXY)

    angles = range(0, 360, 60)
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(outline, angles))
    assert np.array_equal(together, list(map(outline, angles)))
    assert not np.array_equal(together[0], together[1])


def test_a_copy_in_another_folder_serves_in_bfloat16(sam, models, tmp_path):
    settings = describe_segmenter(str(models["sam2"]), size=64)
    moved = settings.model_copy(update={"source": str(shutil.copytree(models["sam2"], tmp_path / "copy"))})
    with patch("arca.extract.sam.fastest_dtype", return_value=torch.bfloat16):
        copy = load_segmenter(moved, "cpu")
    assert (copy.masks(copy.encode(PHOTO), BOXES_XYXY) == sam.masks(sam.encode(PHOTO), BOXES_XYXY)).mean() > 0.95


def test_other_models_and_odd_sizes_are_refused(models):
    with pytest.raises(ArcaError, match="'dinov2' model, which cannot be the segmenter"):
        describe_segmenter(str(models["dinov2"]))
    with pytest.raises(ArcaError, match="multiple of 32, not 100"):
        load_segmenter(describe_segmenter(str(models["sam2"]), size=100), "cpu")
