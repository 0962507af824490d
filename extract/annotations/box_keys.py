"""A box that is given as four named numbers, in a table's columns or in JSON's keys."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from arca.extract.annotations.rows import Fields

# Corners come first, since beside them "width" and "height" are the photo's.
CORNERS = [
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
]
SIDES = [(*corner[:2], *sides) for corner in [("x", "y"), *CORNERS] for sides in [("w", "h"), ("width", "height")]]
LAYOUTS = [SIDES[0], *CORNERS, *SIDES[1:]]


class BoxKeys(NamedTuple):
    keys: tuple[str, ...]
    are_corners: bool

    def take_box(self, fields: Fields) -> list[Any] | None:
        """Remove the four values from `fields`, and return them as x, y, width, height."""
        values = [fields.pop(key, None) for key in self.keys]
        if all(value is None for value in values):
            return None
        if None in values:
            raise ValueError(f"a box needs all of {', '.join(self.keys)}")
        x, y, third, fourth = map(float, values)
        return [x, y, third - x, fourth - y] if self.are_corners else [x, y, third, fourth]


@lru_cache
def box_keys(keys: tuple[str, ...]) -> BoxKeys | None:
    # Beside bbox_width, a plain width is the photo's.
    spellings = {_plain(key): key for key in sorted(keys, key=lambda key: key.startswith(("bbox", "box")))}
    for layout in LAYOUTS:
        if spellings.keys() >= set(layout):
            return BoxKeys(tuple(spellings[name] for name in layout), layout in CORNERS)
    return None


def partial_layout(keys: Iterable[str]) -> tuple[str, ...] | None:
    """The layout of which the keys are the larger part. A width and a height alone are the photo's."""
    names = set(map(_plain, keys))
    nearest = max(LAYOUTS, key=lambda layout: len(names.intersection(layout)))
    return nearest if names.intersection(SIDES[0]) or len(names.intersection(nearest)) > 2 else None


def _plain(key: str) -> str:
    """x_min, bbox_xmin and "box x min" are one."""
    return re.sub(r"^b?box|[\s_.-]", "", key.casefold())
