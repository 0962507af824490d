"""Learning the detector's heads from the examples, and from nothing else."""

import logging
from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import ImageOps
from tqdm import tqdm

from arca.cache.errors import listing
from arca.extract.examples.backbone import PATCH, Backbone
from arca.extract.examples.choosing import ExampleSet
from arca.extract.examples.crops import CropHead, crop, embed, fit_crop_head, misfits, views
from arca.extract.examples.heads import Heads
from arca.extract.examples.outlines import OutlineHead, bounds, coverage, outline_examples
from arca.extract.examples.patches import Patches, PatchHead, fit_classes, fit_votes, held_out_ious, label_patches

if TYPE_CHECKING:
    from arca.extract.sam import Sam

logger = logging.getLogger(__name__)

MIRRORED_SCALE = 0.8  # each photo is seen once as it is, and once mirrored and smaller
PATCHES_PER_EXAMPLE, UNMARKED_PATCHES = 64, 8000  # of each view, and in all
COUNTED_PHOTOS = 24  # in which the things are counted, to choose K
MISFITS, FOLDS = 3, 5  # for each example, and for held-out guesses
LOOSENESS = (1, 1.5)  # its least and its most

ROOM = 1.1  # anchors for each thing in the most crowded of those photos
TOP_KS = (17, 24, 32, 48, 64)  # so few that another machine's rounding will seldom choose another
CROP_PATCHES, CROP_SIDES = 1800, (8, 12)  # for all crops of a usual photo, and the least and most along a crop
CONFUSED = 0.4  # of two classes' examples that are taken for each other


class Learned(NamedTuple):
    """The heads, and the sizes that suit the examples' photos."""

    heads: Heads
    top_k: int
    crop_size: int


class Survey(NamedTuple):
    """What the frozen models make of the examples' photos."""

    things: Patches
    voters: Patches
    unmarked: np.ndarray  # [N, C]
    mask_boxes_xyxy: np.ndarray  # [examples, 4]
    grids: list[np.ndarray]  # of a few photos


def learn(examples: ExampleSet, backbone: Backbone, sam: Sam, size: int) -> Learned:
    """Fit all heads, for photos whose long side is `size`. Classes that cannot be told apart are named in a warning."""
    random = np.random.default_rng(0)
    folds = _folds(examples.classes)
    survey = _survey(examples, backbone, sam, size, random)
    patches = PatchHead(
        fit_classes(survey.things, survey.unmarked, examples.classes), *fit_votes(survey.voters, examples.classes)
    )
    outlines = _fit_outline_head(examples, survey, folds)

    counts = [patches.propose(grid, patches.class_map(grid), TOP_KS[-1]).strong for grid in survey.grids]
    crop_size = PATCH * int(np.clip(np.sqrt(CROP_PATCHES / np.mean(counts)), *CROP_SIDES))

    crops, guesses = _fit_crop_head(examples, backbone, size, crop_size, folds, random)
    warn_of_confusions(examples.names, examples.classes, guesses)
    return Learned(Heads(patches, outlines, crops), suited_top_k(counts), crop_size)


def suited_top_k(counts: Sequence[int]) -> int:
    """Choose K for photos with so many things."""
    return next((each for each in TOP_KS if each >= ROOM * max(counts)), TOP_KS[-1])


def _folds(classes: np.ndarray) -> np.ndarray:
    """Deal the examples into folds, so that each class is spread over as many as it can be."""
    folds = np.empty(len(classes), int)
    folds[np.argsort(classes, kind="stable")] = np.arange(len(classes)) % FOLDS
    return folds


def _survey(examples: ExampleSet, backbone: Backbone, sam: Sam, size: int, random: np.random.Generator) -> Survey:
    """Outline the examples and label their photos' patches. Only a sample is kept, so that memory stays bounded."""
    things, voters, unmarked, grids = [], [], [], []
    mask_boxes_xyxy = np.empty_like(examples.boxes_xyxy)
    count = len(examples.photos)
    counted = random.permutation(count)[:COUNTED_PHOTOS]
    for number in tqdm(range(count), "outlining examples", leave=False, unit="photo"):
        photo, rows = examples.load(number, size), examples.on_photo(number)
        boxes_xyxy = examples.boxes_xyxy[rows]
        masks = outline_examples(sam, photo, boxes_xyxy)
        mask_boxes_xyxy[rows] = bounds(masks)
        upright = backbone.grid(photo, size)
        mirrored = backbone.grid(ImageOps.mirror(photo), round(MIRRORED_SCALE * size))
        mirrored_xyxy = np.abs([1, 0, 1, 0] - boxes_xyxy[:, [2, 1, 0, 3]])
        for grid, view_xyxy, view_masks in (upright, boxes_xyxy, masks), (mirrored, mirrored_xyxy, masks[..., ::-1]):
            on, voting, outside = label_patches(grid, view_xyxy, coverage(view_masks, grid.shape[:2]), rows)
            things.append(_sample(on, PATCHES_PER_EXAMPLE, random))
            voters.append(_sample(voting, PATCHES_PER_EXAMPLE, random))
            unmarked.append(_sample(outside, -(-UNMARKED_PATCHES // (2 * count)), random).features)
        if number in counted:
            grids.append(upright)
    return Survey(Patches.join(things), Patches.join(voters), np.concatenate(unmarked), mask_boxes_xyxy, grids)


def _sample(patches: Patches, most: int, random: np.random.Generator) -> Patches:
    """Keep at most so many patches of each example."""
    order = random.permutation(len(patches.examples))
    kept = [order[patches.examples[order] == each][:most] for each in np.unique(patches.examples)]
    return patches.take(np.concatenate(kept)) if kept else patches


def _fit_outline_head(examples: ExampleSet, survey: Survey, folds: np.ndarray) -> OutlineHead:
    drawn, outlined = (each[:, 2:] - each[:, :2] for each in (examples.boxes_xyxy, survey.mask_boxes_xyxy))
    ious, members = (
        held_out_ious(survey.voters, examples.classes, folds),
        np.eye(len(examples.names), dtype=bool)[examples.classes].T,
    )
    return OutlineHead(
        vote_ious=np.array([ious[each].mean() + ious.mean() for each in members]) / 2,  # five alone say little
        looseness=np.array([np.median((drawn / outlined)[each], 0) for each in members]).clip(*LOOSENESS),
    )


def _fit_crop_head(
    examples: ExampleSet, backbone: Backbone, size: int, crop_size: int, folds: np.ndarray, random: np.random.Generator
) -> tuple[CropHead, np.ndarray]:
    embeddings, others = {}, []
    for number in tqdm(range(len(examples.photos)), "cropping examples", leave=False, unit="photo"):
        photo, rows = examples.load(number, size), examples.on_photo(number)
        marked_xyxy = examples.boxes_xyxy[rows]
        for row, box_xyxy in zip(rows.tolist(), marked_xyxy, strict=True):
            good = views(photo, box_xyxy, crop_size, random)
            bad = [crop(photo, each, crop_size) for each in misfits(box_xyxy, marked_xyxy, MISFITS, random)]
            embeddings[row], of_misfits = np.split(embed(backbone, good + bad), [len(good)])
            others.append(of_misfits)
    in_order = np.stack([embeddings[row] for row in sorted(embeddings)])
    return fit_crop_head(in_order, examples.classes, folds, np.concatenate(others))


def warn_of_confusions(names: Sequence[str], classes: np.ndarray, guesses: np.ndarray) -> None:
    """Name the pairs of classes whose held-out examples are taken for each other about as often as by chance."""
    taken = np.zeros((len(names), len(names)), int)
    np.add.at(taken, (classes, guesses), 1)
    lines = []
    for first, second in combinations(range(len(names)), 2):
        swapped, total = taken[first, second] + taken[second, first], taken[[first, second]].sum()
        if swapped >= CONFUSED * total:
            lines.append(f"'{names[first]}' and '{names[second]}': {swapped} of their {total} examples")
    if lines:
        logger.warning(
            "These classes can hardly be told apart: their examples are taken for each other. Check those boxes, add "
            f"more, or make the two one class.{listing(lines)}"
        )
