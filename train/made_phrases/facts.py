"""What can be said of each detection, with a truth from 0 to 1. Lengths are fractions of the photo."""

import numpy as np

from arca.cache.tables import COLOURS, REGIONS, Anchors
from arca.extract.fuzzy import about, above

CONFIDENT = 0.7  # as a share of the photo's best objectness, whose scale differs between detectors
SMALL_AREA = 0.02
# How much a colour stands out. Gray, brown and tan are everywhere in backgrounds, shadows and skin.
VIVIDNESS = {"black": 1, "white": 1.3, "gray": 0.55, "brown": 0.5, "tan": 0.35, "green": 1.4, "blue": 1.5}
VIVID, ENOUGH_COLOUR = 2, 0.7


def _own(values: np.ndarray) -> np.ndarray:
    """[P, K] as [P, K, 1]: the anchor that is described, in a table of pairs."""
    return values[:, :, None]


def _other(values: np.ndarray) -> np.ndarray:
    return values[:, None]


def _none(count: np.ndarray) -> np.ndarray:
    return np.exp(-2 * count)


class Facts:
    def __init__(self, anchors: Anchors, photo_sizes: np.ndarray) -> None:
        boxes_xyxy = anchors.boxes_xyxy / np.tile(photo_sizes, 2)[:, None].astype(np.float32)
        self.x1, self.y1, self.x2, self.y2 = np.moveaxis(boxes_xyxy, 2, 0)
        self.x, self.y = (self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2
        self.width, self.height = self.x2 - self.x1, self.y2 - self.y1
        self.area = self.width * self.height
        self.log_area = np.log(self.area)
        self.slenderness = self.height * photo_sizes[:, 1:] / (self.width * photo_sizes[:, :1])
        self.colour_shares = np.asarray(anchors.colours, np.float32)
        certainty = anchors.objectness / anchors.objectness.max(1, keepdims=True).clip(min=1e-9)
        self.confidence = above(certainty, CONFIDENT, 0.06) * (certainty > 0.4)
        self.same_class = (_own(anchors.classes) == _other(anchors.classes)).astype(np.float32)
        self.rivals = self.same_class * _other(self.confidence) * ~np.eye(anchors.classes.shape[1], dtype=bool)

    def salience(self) -> np.ndarray:
        """[P, K]: how likely someone is to talk about each anchor."""
        return self.confidence * self.area**0.75 * above(self.log_area, np.log(SMALL_AREA), 0.4)

    def places(self) -> dict[str, np.ndarray]:
        """[P, K] for each of `wordings.PLACES`. A place is both in the photo and among things of the same class."""
        peers = self.rivals * above(_other(self.log_area), _own(self.log_area) + np.log(0.25), 0.35)

        def beyond(values: np.ndarray, softness: float) -> np.ndarray:
            return (peers * above(_other(values), _own(values), softness)).sum(2)

        def towards_edge(distance: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
            in_photo = above(0.42, distance, 0.07) * (0.35 + 0.65 * np.exp(-before))
            return (in_photo + _none(before) * (1 - _none(after)) * above(0.68, distance, 0.07)) / 2

        to_left, to_right = beyond(-self.x, 0.015), beyond(self.x, 0.015)
        higher, lower = beyond(-self.y, 0.025), beyond(self.y, 0.025)
        central = about(self.x, 0.5, 0.15) * (1 + about(self.y, 0.5, 0.3)) / 2
        between = (1 - _none(to_left)) * (1 - _none(to_right)) * about(to_left, to_right, 1.4) * about(self.x, 0.5, 0.3)
        truths = self._depths_and_sizes() | {
            "middle": 0.6 * central + 0.4 * between,
            "top": towards_edge(self.y, higher, lower),
            "bottom": towards_edge(1.08 - self.y, lower, higher),
        }
        for side, distance, before, after in [
            ("left", self.x, to_left, to_right),
            ("right", 1 - self.x, to_right, to_left),
        ]:
            truths |= {
                side: towards_edge(distance, before, after),
                f"far {side}": _none(before) * above(0.2, distance, 0.05),
                f"second from {side}": about(before, 1, 0.6) * (1 - _none(after)),
                f"third from {side}": about(before, 2, 0.6) * (1 - _none(after)),
                f"top {side}": above(0.36, distance, 0.06) * above(0.36, self.y, 0.06),
                f"bottom {side}": above(0.36, distance, 0.06) * above(self.y, 0.64, 0.06),
            }
        return truths

    def _depths_and_sizes(self) -> dict[str, np.ndarray]:
        visible = self.rivals * _other(above(self.log_area, np.log(0.008), 0.4))

        def greatest(values: np.ndarray, softness: float) -> np.ndarray:
            return np.exp(-1.5 * (visible * above(_other(values), _own(values), softness)).sum(2))

        has_rival, nearness = 1 - _none(self.rivals.sum(2)), self.y2 + 0.1 * self.log_area
        at_side = above(0.01, np.minimum(self.x1, 1 - self.x2), 0.004)
        at_top_or_bottom = above(0.01, np.minimum(self.y1, 1 - self.y2), 0.004)
        return {
            "front": greatest(nearness, 0.05) * (0.3 + 0.7 * has_rival) * above(self.y2, 0.6, 0.1),
            "back": (1 - greatest(nearness, 0.04)) * above(0.85, self.y2, 0.1),
            "big": greatest(self.log_area, 0.2) * has_rival,
            "small": 1 - greatest(self.log_area, 0.2),
            "tall": greatest(-self.y1, 0.03) * has_rival * above(self.slenderness, 1, 0.3),
            "short": 1 - greatest(-self.y1, 0.03),
            "cut off": np.maximum(
                at_side * above(0.25, self.width, 0.05), at_top_or_bottom * above(0.25, self.height, 0.05)
            ),
            "whole": (1 - at_side) * greatest(self.log_area, 0.3),
        }

    def colours(self, is_person: np.ndarray) -> np.ndarray:
        """[P, K, REGIONS, COLOURS]. A person is described by their clothes, and any other thing by its core."""
        applies = {"core": ~is_person, "torso": is_person, "head": is_person}
        applies["legs"] = is_person & (self.slenderness > 1.6)
        vividness = np.array([VIVIDNESS.get(colour, VIVID) for colour in COLOURS], np.float32)
        truths = np.square((self.colour_shares * vividness / ENOUGH_COLOUR).clip(max=1))
        return truths * np.stack([applies[region] for region in REGIONS], 2)[..., None]

    def relations(self) -> dict[str, np.ndarray]:
        """[P, K, K] for each of `wordings.RELATIONS`: of each anchor to each landmark, a thing of another class."""
        shared_x = np.minimum(_own(self.x2), _other(self.x2)) - np.maximum(_own(self.x1), _other(self.x1))
        shared_y = np.minimum(_own(self.y2), _other(self.y2)) - np.maximum(_own(self.y1), _other(self.y1))
        overlap, gap_x, gap_y = shared_x.clip(0) * shared_y.clip(0), shared_x.clip(max=0), shared_y.clip(max=0)
        dx, dy = _other(self.x) - _own(self.x), _other(self.y) - _own(self.y)
        touching = about(np.hypot(gap_x, gap_y), 0, 0.06)
        in_column = about(dx / (_own(self.width) + _other(self.width)), 0, 1 / 3)
        in_row, stacked = about(dy, 0, 0.25) * about(gap_x, 0, 0.15), touching * in_column
        dwarfs = above(_own(self.log_area), _other(self.log_area) + np.log(3), 0.4)
        nearer = _own(self.y2) - _other(self.y2)
        truths = {
            "with": dwarfs * np.sqrt(overlap / _other(self.area)),
            "near": touching * about(np.hypot(dx, dy), 0, 0.35),
            "on": (1 - dwarfs) * np.sqrt(overlap / _own(self.area)) * in_column * above(dy, 0, 0.03),
            "left of": in_row * above(dx, 0.08, 0.03),
            "right of": in_row * above(-dx, 0.08, 0.03),
            "behind": stacked * above(-nearer, 0.04, 0.03),
            "in front of": stacked * above(nearer, 0.04, 0.03),
            "under": stacked * above(-dy, 0.15, 0.04),
            "above": stacked * above(dy, 0.15, 0.04),
        }
        is_landmark = (1 - self.same_class) * _other(self.confidence)
        return {name: truth * is_landmark for name, truth in truths.items()}
