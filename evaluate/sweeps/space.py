"""The space of settings that a sweep tries. A setting gives a value to some of a recipe's keys."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from arca.cache import ArcaError
from arca.cache.records import Record
from arca.train.recipes import AnyRecipe

Setting = dict[str, Any]
FIXED = {"seed": "Use --seeds."} | dict.fromkeys(["datasets", "held_out_share"], "Trials would rank on different rows.")


class Range(NamedTuple):
    """An interval for a search to draw from, on a log scale if `high` is at least ten times `low`."""

    low: float
    high: float


Space = Mapping[str, Sequence[Any] | Range]


@dataclass(frozen=True)
class Variants:
    """Applies a setting to the base recipe. A call returns one recipe for each seed."""

    base: AnyRecipe
    extension_settings: type[Record]
    seeds: int

    def __call__(self, setting: Setting) -> list[AnyRecipe]:
        seeds = range(self.base.seed, self.base.seed + self.seeds)
        return [self.base.changed(setting | {"seed": seed}, extension=self.extension_settings) for seed in seeds]


def parse_space(variations: Iterable[str]) -> Space:
    """Parse the values of `--vary`, each of which is KEY=A,B,C or KEY=LOW..HIGH."""
    space: dict[str, Sequence[Any] | Range] = {}
    for variation in variations:
        key, equals, values = map(str.strip, variation.partition("="))
        if not (equals and values) or key in space:
            raise ArcaError(f"--vary takes KEY=A,B,C or KEY=LOW..HIGH, once for each key, not '{variation}'.")
        if ends := re.fullmatch(r"([-+\d.e]+?)\s*\.\.\s*([-+\d.e]+)", values):
            try:
                space[key] = Range(*map(float, ends.groups()))
            except ValueError:
                raise ArcaError(f"The range in --vary {variation} should be two numbers.") from None
        else:
            space[key] = [value.strip() for value in values.split(",") if value.strip()]
    return space


def check_space(space: Space, searching: bool) -> None:
    """Refuse keys that cannot be varied, keys without values, and ranges outside a search."""
    for key, values in space.items():
        if key in FIXED:
            raise ArcaError(f"{key} cannot be varied. {FIXED[key]}")
        if isinstance(values, Range) and not searching:
            raise ArcaError(f"{key} has a range, which needs a search. Give --trials N, or a list of values.")
        if not values or (isinstance(values, Range) and values.low >= values.high):
            raise ArcaError(f"{key} has no values to try.")


def grid(space: Space) -> list[Setting]:
    """List every combination of the values."""
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def one_at_a_time(space: Space) -> list[Setting]:
    """List the settings of an ablation: no change at all, and then each value by itself."""
    return [{}, *({key: value} for key, values in space.items() for value in values)]
