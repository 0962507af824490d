"""The first stage. Each of DINOv2's patches says which class it belongs to, and votes for the box of its thing."""

from typing import NamedTuple, Self

import numpy as np

from arca.cache.boxes import iou
from arca.extract.detectors.candidates import distinct_boxes
from arca.extract.examples.linear import Linear, balanced, logistic, ridge, softmax

VOTING_REACH = 0.9  # of an example's radius: the patches within it learn to vote for its box
SLOPE_WEIGHT = 0.7  # of the differences between a patch's neighbours, beside its own features
BOX_PENALTY, CLASS_PENALTY, ROUGH_PENALTY = 1e-3, 1e-4, 3e-3
CLEANING_ROUNDS, BACKGROUND_WEIGHT = 2, 2

VOTER, FEWEST_VOTERS, MOST_SEEDS = 0.3, 20, 512  # a patch votes if it is this likely to be a thing
AGREEING_IOU, DUPLICATE_IOU = 0.5, 0.4
STRONG = 0.2  # of the strength of a photo's best proposal
CENTRAL = 0.3  # of a box's side: a patch that is further than this from its centre knows little of it


class Patches(NamedTuple):
    """Patches from the examples' photos, with what the heads should say of them."""

    features: np.ndarray  # [N, C]; for voters, [N, 3 C] as `with_slopes` gives them
    examples: np.ndarray  # [N] the number of the example that each belongs to, or -1
    votes: np.ndarray  # [N, 4] the way to the box's centre in its sides, and the logs of those sides in patches

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))


class Proposals(NamedTuple):
    """The boxes that a photo's patches agree on, best first."""

    boxes_xyxy: np.ndarray  # [N, 4]
    strengths: np.ndarray  # [N] from 0 to 1: how sure and how unanimous the voters are
    classes: np.ndarray  # [N]
    points: np.ndarray  # [N, 2] on the thing, where a box's centre need not be

    @property
    def strong(self) -> int:
        """How many of them are likely to be things."""
        return int((self.strengths >= STRONG * self.strengths[0]).sum())

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(column[rows] for column in self))


class PatchHead(NamedTuple):
    """Two linear models on a patch's features."""

    classes: Linear  # the logits of the classes and, last, of the background
    votes: Linear  # with the sides relative to those of the patch's class
    log_sides: np.ndarray  # [classes, 2] the mean of each class's examples, in patches

    def class_map(self, grid: np.ndarray) -> np.ndarray:
        """Return the [rows, columns, classes + 1] probabilities of a grid's patches."""
        return softmax(self.classes(grid))

    def propose(self, grid: np.ndarray, class_map: np.ndarray, most: int) -> Proposals:
        """Find the boxes that the patches of a grid agree on. There is always at least one."""
        cells = np.array(grid.shape[1::-1], np.float32)
        shares = class_map.reshape(-1, class_map.shape[-1])[:, :-1]
        is_thing = shares.sum(1).clip(min=1e-9)
        voters = np.argsort(-is_thing, kind="stable")[: max(FEWEST_VOTERS, (is_thing > VOTER).sum())]
        shares, is_thing, points = shares[voters], is_thing[voters], patch_centres(grid)[voters]
        votes = self.votes(with_slopes(grid)[voters])
        votes[:, 2:] += shares @ self.log_sides / is_thing[:, None]
        voted_xyxy = voted_boxes(votes, points * cells) / np.tile(cells, 2)
        voted_xyxy = voted_xyxy.clip([-1, -1, 1e-3, 1e-3], [1 - 1e-3, 1 - 1e-3, 2, 2]).clip(0, 1).astype(np.float32)

        centrality = is_thing * np.exp(-np.square(votes[:, :2] / CENTRAL).sum(1) / 2)
        seeds = np.argsort(-centrality, kind="stable")[:MOST_SEEDS]
        overlaps = iou(voted_xyxy[seeds, None], voted_xyxy)
        support = (overlaps > AGREEING_IOU) * overlaps * is_thing  # [seeds, voters]
        boxes_xyxy = support @ voted_xyxy / support.sum(1, keepdims=True)
        turnout = (support.sum(1) / np.exp(votes[seeds, 2:].sum(1))).clip(max=1)
        proposals = Proposals(
            boxes_xyxy, centrality[seeds] * np.sqrt(turnout), (support @ shares).argmax(1), points[seeds]
        )
        ranking = np.argsort(-proposals.strengths, kind="stable")
        return proposals.take(distinct_boxes(boxes_xyxy, ranking, most, DUPLICATE_IOU))


def patch_centres(grid: np.ndarray) -> np.ndarray:
    """Return each patch's x and y, as [rows x columns, 2]."""
    rows, columns = grid.shape[:2]
    y, x = np.mgrid[:rows, :columns] + 0.5
    return np.stack([x / columns, y / rows], -1, dtype=np.float32).reshape(-1, 2)


def with_slopes(grid: np.ndarray) -> np.ndarray:
    """Join each patch's features with their change across and down, which tells on which side its thing ends."""
    padded = np.pad(grid, ((1, 1), (1, 1), (0, 0)), "edge")
    across, down = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    return np.concatenate([grid, SLOPE_WEIGHT * across, SLOPE_WEIGHT * down], -1).reshape(-1, 3 * grid.shape[-1])


def voted_boxes(votes: np.ndarray, places: np.ndarray | float) -> np.ndarray:
    """Turn the [N, 4] votes of patches at [N, 2] places into boxes. All lengths are in patches."""
    sides = np.exp(votes[:, 2:])
    centres = places + votes[:, :2] * sides
    return np.concatenate([centres - sides / 2, centres + sides / 2], 1)


def label_patches(
    grid: np.ndarray, boxes_xyxy: np.ndarray, coverage: np.ndarray, numbers: np.ndarray
) -> tuple[Patches, Patches, Patches]:
    """Divide a photo's patches into those on an example, those that vote for one, and those outside all boxes.

    `coverage` is the [examples, rows, columns] share of each patch that an example's mask covers. However small an
    example is, it keeps the patch at its centre.
    """
    sides, centres = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2
    offsets = (centres[:, None] - patch_centres(grid)) / sides[:, None]  # [examples, patches, 2]
    radii = 2 * np.linalg.norm(offsets, axis=-1)
    is_central = radii == radii.min(1, keepdims=True)
    is_nearest = radii == radii.min(0)
    is_covered = coverage.reshape(radii.shape) > 0.5
    log_sides = np.log(sides * grid.shape[1::-1])

    def members(features: np.ndarray, is_member: np.ndarray) -> Patches:
        owners, places = np.nonzero((is_member & is_nearest) | is_central)
        votes = np.concatenate([offsets[owners, places], log_sides[owners]], 1, dtype=np.float32)
        return Patches(features[places], numbers[owners], votes)

    features = grid.reshape(-1, grid.shape[-1])
    outside = features[(np.abs(offsets).max(-1) > 0.5).all(0)]
    unmarked = Patches(outside, np.full(len(outside), -1), np.zeros((len(outside), 4), np.float32))
    return members(features, is_covered), members(with_slopes(grid), radii < VOTING_REACH), unmarked


def fit_classes(things: Patches, unmarked: np.ndarray, classes: np.ndarray) -> Linear:
    """Fit the patches' classes. `classes` gives each example's, and `unmarked` the features of the other patches.

    Those include things that nobody marked. A rough model cannot tell them from the examples, so whatever it takes for
    a thing is left out of the background of the next.
    """
    background = classes.max() + 1
    features = np.concatenate([things.features, unmarked])
    labels = np.concatenate([classes[things.examples], np.full(len(unmarked), background)])
    thing_weights = balanced(classes[things.examples], balanced(things.examples))

    def fit(is_background: np.ndarray, weight: float, penalty: float) -> Linear:
        weights = np.concatenate([thing_weights, weight * is_background / max(is_background.sum(), 1)])
        return logistic(features, labels, background + 1, weights, penalty)

    is_background = np.ones(len(unmarked), bool)
    for _ in range(CLEANING_ROUNDS):
        is_background = softmax(fit(is_background, 1, ROUGH_PENALTY)(unmarked))[:, -1] > 0.5
    return fit(is_background, BACKGROUND_WEIGHT, CLASS_PENALTY)


def fit_votes(voters: Patches, classes: np.ndarray) -> tuple[Linear, np.ndarray]:
    """Fit `PatchHead.votes` and `log_sides`. Each example counts the same, however many patches it has."""
    weights, labels = balanced(voters.examples), classes[voters.examples]
    # A class whose only example is held out gets the mean of all.
    membership = (np.eye(classes.max() + 1)[labels].T + 1e-6) * weights
    log_sides = (membership @ voters.votes[:, 2:] / membership.sum(1, keepdims=True)).astype(np.float32)
    relative = voters.votes - np.pad(log_sides, ((0, 0), (2, 0)))[labels]
    return ridge(voters.features, relative, weights, BOX_PENALTY), log_sides


def held_out_ious(voters: Patches, classes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return for each example the mean IoU of its patches' votes with its box, had its fold not been trained on."""
    ious = np.zeros(len(voters.examples))
    for fold in np.unique(folds):
        is_held = folds[voters.examples] == fold
        if not is_held.all():
            held, (vote, log_sides) = voters.take(is_held), fit_votes(voters.take(~is_held), classes)
            votes = vote(held.features)
            votes[:, 2:] += log_sides[classes[held.examples]]
            ious[is_held] = iou(voted_boxes(votes, 0), voted_boxes(held.votes, 0))
    return np.bincount(voters.examples, ious) / np.bincount(voters.examples)
