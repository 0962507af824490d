"""Phrases that each test one construction, built from the val photos' true objects.

None of the wordings is one that made phrases use whole, except the plainest.
"""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from PIL import Image

Box = list[float]  # x, y, width, height
Question = tuple[str, dict[str, str], Box]  # the probe, the words for its wordings, and the answer

LEAST_AREA, LEAST_GAP = 0.012, 0.07  # of the photo's width squared, and of its width
SIDES = {"left": "right", "right": "left"}
ORDINALS = {1: "second", 2: "third", 3: "fourth"}
WORDINGS = {
    "side": ["the {name} on the {side}", "the {name} that is further {side}", "{name}, {side} hand side"],
    "negated": [
        "the {name} that is not on the {other}",
        "the {name} which isn't at the {other}",
        "a {name}, but not the {other} one",
    ],
    "request": [
        "Good morning! I am sorting my holiday snaps, so would you kindly draw a box around the {name} on the {side}",
        "Sorry to bother you again, but it would be really helpful if you could point out the {name} on the {side}",
        "For the report that we are writing this afternoon, please take a careful look and mark the {side} {name}",
    ],
    "typo": ["the {name_typo} on the {side}", "the {name} on the {side_typo}", "teh {side_typo} {name}"],
    "relation": [
        "the {name} next to the {landmark}",
        "{name} with the {landmark}",
        "the {name} nearest to a {landmark}",
    ],
    "ordinal": [
        "the {ordinal} {name} from the {side}",
        "{name} {ordinal} from {side}",
        "counting from the {side}, the {ordinal} {name}",
    ],
}


def write_probes(objects: Path, photos: Path, out: Path) -> Path:
    """Write the probes as annotations in the split "probe", with a data set for each construction."""
    rows, generator = [], random.Random(0)
    for line in objects.read_text().splitlines():
        photo = json.loads(line)
        width = Image.open(photos / photo["image"]).width
        in_rows = (each for name, boxes in _rows_of_a_kind(photo["objects"], width) for each in _by_place(name, boxes))
        for probe, words, bbox in (*in_rows, *_by_landmark(photo["objects"], width)):
            typos = {f"{key}_typo": _mistype(word, generator) for key, word in words.items()}
            for wording in WORDINGS[probe]:
                row = {"image": photo["image"], "text": wording.format(**words, **typos), "bbox": bbox}
                rows.append(row | {"split": "probe", "dataset": probe})
    out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return out


def _rows_of_a_kind(objects: list[dict], width: int) -> Iterator[tuple[str, list[Box]]]:
    """Yield each class whose objects are all large enough and well apart, with their boxes from left to right."""
    by_class = defaultdict(list)
    for each in sorted(objects, key=lambda each: _middle(each["bbox"])):
        by_class[each["class"]].append(each["bbox"])
    for name, boxes in by_class.items():
        are_large = all(w * h >= LEAST_AREA * width**2 for _, _, w, h in boxes)
        if are_large and all(
            _middle(second) - _middle(first) >= LEAST_GAP * width for first, second in pairwise(boxes)
        ):
            yield name, boxes


def _by_place(name: str, boxes: list[Box]) -> Iterator[Question]:
    for side, in_order in (("left", boxes), ("right", boxes[::-1])):
        if len(boxes) == 2:
            for probe in ("side", "negated", "request", "typo"):
                yield probe, {"name": name, "side": side, "other": SIDES[side]}, in_order[0]
        elif len(boxes) > 2:
            for place, bbox in enumerate(in_order[1:4], 1):
                yield "ordinal", {"name": name, "side": side, "ordinal": ORDINALS[place]}, bbox


def _by_landmark(objects: list[dict], width: int) -> Iterator[Question]:
    """Name a large thing by a landmark that is alone of its class, and touches none of the thing's large rivals."""
    counts = Counter(each["class"] for each in objects)
    large = [each for each in objects if each["bbox"][2] * each["bbox"][3] >= LEAST_AREA * width**2]
    for landmark in (each for each in objects if counts[each["class"]] == 1):
        for name, count in Counter(each["class"] for each in large).items():
            touching = [each for each in large if each["class"] == name and _touch(each["bbox"], landmark["bbox"])]
            if count > 1 and len(touching) == 1:
                yield "relation", {"name": name, "landmark": landmark["class"]}, touching[0]["bbox"]


def _touch(first: Box, second: Box) -> bool:
    return all(first[i] < second[i] + second[i + 2] and second[i] < first[i] + first[i + 2] for i in (0, 1))


def _middle(bbox: Box) -> float:
    return bbox[0] + bbox[2] / 2


def _mistype(word: str, generator: random.Random) -> str:
    """Swap two neighbouring letters, drop one or double one."""
    place = generator.randrange(1, len(word) - 1) if len(word) > 2 else 0
    start, letter, rest = word[:place], word[place], word[place + 1 :]
    return start + generator.choice([rest[0] + letter + rest[1:], rest, 2 * letter + rest])
