"""What can be said of each detection, with a truth from 0 to 1. Lengths are fractions of the photo."""

import numpy as np

from arca.cache.tables import COLOURS, REGIONS, Anchors
from arca.extract.fuzzy import about, above
from arca.train.made_phrases.wordings import ORDINALS

CONFIDENT = 0.7  # as a share of the photo's best objectness, whose scale differs between detectors
PROMINENT_AREA, SMALL_AREA, NOTICEABLE_AREA = 0.035, 0.02, 0.008
# How much a colour stands out. Gray, brown and tan are everywhere in backgrounds, shadows and skin.
VIVIDNESS = {"black": 1, "white": 1.3, "gray": 0.55, "brown": 0.5, "tan": 0.35, "green": 1.4, "blue": 1.5}
VIVID, ENOUGH_COLOUR = 2, 0.7
LIGHTNESS = {"black": 0, "white": 1, "brown": 0.3, "tan": 0.7, "yellow": 0.8, "pink": 0.7}  # and 0.5 for the others


def _own(values: np.ndarray) -> np.ndarray:
    """View [P, K] as [P, K, 1]: the anchor that is described, in a table of pairs."""
    return values[:, :, None]


def _other(values: np.ndarray) -> np.ndarray:
    """View [P, K] as [P, 1, K]: the anchor that it is compared with."""
    return values[:, None]


def _none(count: np.ndarray) -> np.ndarray:
    """Return the truth that a soft count is zero."""
    return np.exp(-2 * count)


class Facts:
    """The detections of P photos, and what holds of them. An anchor's rivals are the other things of its class."""

    def __init__(self, anchors: Anchors, photo_sizes: np.ndarray) -> None:
        photo_sizes = photo_sizes.astype(np.float32)
        self.x1, self.y1, self.x2, self.y2 = np.moveaxis(anchors.boxes_xyxy / np.tile(photo_sizes, 2)[:, None], 2, 0)
        self.x, self.y = (self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2
        self.width, self.height = self.x2 - self.x1, self.y2 - self.y1
        self.area = self.width * self.height
        self.log_area = np.log(self.area)
        self.nearness = self.y2 + 0.1 * self.log_area
        self.slenderness = self.height * photo_sizes[:, 1:] / (self.width * photo_sizes[:, :1])
        self.colour_shares = np.asarray(anchors.colours, np.float32)
        objectness = anchors.objectness.astype(np.float32).clip(min=1e-9)
        self.certainty = objectness / objectness.max(1, keepdims=True)
        self.confidence = above(self.certainty, CONFIDENT, 0.06) * (self.certainty > 0.4)
        self.is_other = ~np.eye(anchors.classes.shape[1], dtype=bool)
        self.same_class = (_own(anchors.classes) == _other(anchors.classes)).astype(np.float32)
        self.rivals = self.same_class * _other(self.confidence) * self.is_other
        self.noticeable = self._larger_than(NOTICEABLE_AREA)
        # People do not count specks in the background, unless they are talking of one.
        is_comparable = above(_other(self.log_area) - _own(self.log_area), float(np.log(0.25)), 0.35)
        self.peers = self.rivals * np.maximum(is_comparable, _other(self._larger_than(SMALL_AREA)))
        self.has_peer = 1 - _none(self.peers.sum(2))

    def log_prior(self) -> np.ndarray:
        """Score [P, K] how readily each anchor is meant, whatever the words.

        People talk of things that are clearly there, prominent and central. They seldom mean one that fills the photo,
        and they mostly describe a thing because there are others like it.
        """
        size = (
            0.4 * self.log_area + 1.5 * np.log(self._larger_than(PROMINENT_AREA) + 0.1) - 3 * (self.area - 0.4).clip(0)
        )
        place = 1.3 * (1 - _none(self.rivals.sum(2))) - 1.4 * np.abs(self.x - 0.5)
        return 2.5 * np.log(self.certainty + 0.01) + size + place

    def places(self) -> dict[str, np.ndarray]:
        """Give the truths [P, K] of `wordings.PLACES`. A place is both in the photo and among a thing's peers."""
        before = {
            "left": self._peers_beyond(-self.x, 0.012),
            "right": self._peers_beyond(self.x, 0.012),
            "top": self._peers_beyond(-self.y, 0.025),
            "bottom": self._peers_beyond(self.y, 0.025),
            "front": self._peers_beyond(self.nearness, 0.03),
            "back": self._peers_beyond(-self.nearness, 0.03),
        }
        is_first = {start: _none(count) * self.has_peer for start, count in before.items()}

        def towards(edge: str, distance: np.ndarray) -> np.ndarray:
            in_photo = above(0.42, distance, 0.07) * (0.35 + 0.65 * np.exp(-before[edge]))
            return (in_photo + is_first[edge] * above(0.68, distance, 0.07)) / 2

        central = about(self.x, 0.5, 0.15) * (1 + about(self.y, 0.5, 0.3)) / 2
        is_flanked = (1 - _none(before["left"])) * (1 - _none(before["right"]))
        between = is_flanked * about(before["left"], before["right"], 1.4) * about(self.x, 0.5, 0.3)
        truths = self._comparisons() | {
            "middle": 0.6 * central + 0.4 * between,
            "top": towards("top", self.y),
            "bottom": towards("bottom", 1.08 - self.y),
        }
        for side, distance in (("left", self.x), ("right", 1 - self.x)):
            truths[side] = towards(side, distance) * above(0.65, distance, 0.2)
            truths[f"{side}most"] = np.square(is_first[side])
            truths[f"far {side}"] = np.sqrt(truths[side] * _none(before[side]) * above(0.2, distance, 0.05))
            for level, height in (("top", self.y), ("bottom", 1 - self.y)):
                in_corner = above(0.36, distance, 0.08) * above(0.36, height, 0.08)
                truths[f"{level} {side}"] = np.sqrt(in_corner * np.sqrt(truths[side] * truths[level]))
        others = self.peers.sum(2)
        for start, count in before.items():
            is_not_last = 1 - 0.6 * _none((others - count).clip(0))  # the last is mostly named from its own end
            truths |= {f"{place} from {start}": about(count, place - 1, 0.5) * is_not_last for place in ORDINALS}
        return truths

    def _comparisons(self) -> dict[str, np.ndarray]:
        visible = self.rivals * _other(self.noticeable)

        def greatest(values: np.ndarray, softness: float) -> np.ndarray:
            return np.exp(-1.5 * (visible * above(_other(values), _own(values), softness)).sum(2))

        has_rival = 1 - _none(self.rivals.sum(2))
        at_side = above(0.01, np.minimum(self.x1, 1 - self.x2), 0.004)
        at_top_or_bottom = above(0.01, np.minimum(self.y1, 1 - self.y2), 0.004)
        lightness = self.colour_shares[:, :, 0] @ np.array([LIGHTNESS.get(name, 0.5) for name in COLOURS], np.float32)
        return {
            "front": greatest(self.nearness, 0.05) * (0.3 + 0.7 * has_rival) * above(self.y2, 0.6, 0.1),
            "back": (1 - greatest(self.nearness, 0.04)) * above(0.85, self.y2, 0.1),
            "big": greatest(self.log_area, 0.2) * has_rival,
            "small": 1 - greatest(self.log_area, 0.2),
            "smallest": np.square(greatest(-self.log_area, 0.1)) * has_rival * self.noticeable,
            "shortest": np.square(greatest(self.y1, 0.02)) * has_rival * self.noticeable,
            "farthest": np.square(greatest(-self.nearness, 0.03)) * has_rival * self.noticeable,
            "second biggest": about(self._peers_beyond(self.log_area, 0.1), 1, 0.4),
            "tall": greatest(-self.y1, 0.03) * has_rival * above(self.slenderness, 1, 0.3),
            "short": 1 - greatest(-self.y1, 0.03),
            "darker": greatest(-lightness, 0.04) * self.has_peer,
            "lighter": greatest(lightness, 0.04) * self.has_peer,
            "cut off": np.maximum(
                at_side * above(0.25, self.width, 0.05), at_top_or_bottom * above(0.25, self.height, 0.05)
            ),
            "whole": (1 - at_side) * greatest(self.log_area, 0.3),
        }

    def colours(self, is_person: np.ndarray) -> np.ndarray:
        """Give the truths [P, K, REGIONS, COLOURS]. A person is described by their clothes, and a thing by its core."""
        applies = {"core": ~is_person, "torso": is_person, "head": is_person}
        applies["legs"] = is_person & (self.slenderness > 1.6)
        vividness = np.array([VIVIDNESS.get(colour, VIVID) for colour in COLOURS], np.float32)
        truths = np.square((self.colour_shares * vividness / ENOUGH_COLOUR).clip(max=1))
        return truths * np.stack([applies[region] for region in REGIONS], 2)[..., None]

    def relations(self) -> dict[str, np.ndarray]:
        """Give the truths [P, K, K] of `wordings.RELATIONS`, of each anchor to each other one as its landmark."""
        shared_x = np.minimum(_own(self.x2), _other(self.x2)) - np.maximum(_own(self.x1), _other(self.x1))
        shared_y = np.minimum(_own(self.y2), _other(self.y2)) - np.maximum(_own(self.y1), _other(self.y1))
        overlap, gap_x, gap_y = shared_x.clip(0) * shared_y.clip(0), shared_x.clip(max=0), shared_y.clip(max=0)
        dx, dy = _other(self.x) - _own(self.x), _other(self.y) - _own(self.y)
        distance, touching = np.hypot(dx, dy), about(np.hypot(gap_x, gap_y), 0, 0.06)
        in_column = about(dx / (_own(self.width) + _other(self.width)), 0, 1 / 3)
        in_row, stacked = about(dy, 0, 0.25) * about(gap_x, 0, 0.15), touching * in_column
        log_ratio, nearer = _own(self.log_area) - _other(self.log_area), _own(self.y2) - _other(self.y2)
        dwarfs, other_class = above(log_ratio, 1.1, 0.4), 1 - self.same_class
        # How each anchor's distance from a landmark compares with the mean of its peers'.
        lead = (self.peers @ distance) / (self.peers.sum(2, keepdims=True) + 1e-6) - distance
        is_compared = _own(self.has_peer) * other_class
        truths = {
            "with": other_class * dwarfs * np.sqrt(overlap / _other(self.area)),
            "near": touching * about(distance, 0, 0.35),
            "closest to": is_compared * self._most(-distance) * above(lead, 0.05, 0.02),
            "farthest from": is_compared * self._most(distance) * above(-lead, 0.05, 0.02),
            "on": other_class * (1 - dwarfs) * np.sqrt(overlap / _own(self.area)) * in_column * above(dy, 0, 0.03),
            "left of": in_row * above(dx, 0.08, 0.03),
            "right of": in_row * above(-dx, 0.08, 0.03),
            "behind": stacked * above(-nearer, 0.04, 0.03),
            "in front of": stacked * above(nearer, 0.04, 0.03),
            "under": stacked * above(-dy, 0.15, 0.04),
            "above": stacked * above(dy, 0.15, 0.04),
            "bigger than": above(log_ratio, 0.4, 0.1),
            "smaller than": above(-log_ratio, 0.4, 0.1),
        }
        return {name: truth * _other(self.confidence) * self.is_other for name, truth in truths.items()}

    def _larger_than(self, area: float) -> np.ndarray:
        return above(self.log_area, float(np.log(area)), 0.4)

    def _peers_beyond(self, values: np.ndarray, softness: float) -> np.ndarray:
        """Count [P, K] each anchor's peers that have a greater value."""
        return (self.peers * above(_other(values), _own(values), softness)).sum(2)

    def _most(self, values: np.ndarray) -> np.ndarray:
        """Give the truth [P, K, K] that an anchor's value for a landmark is greater than any of its peers'."""
        weights = np.exp(values / 0.04)
        return weights / (weights + self.peers @ weights)
