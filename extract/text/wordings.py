"""English for the phrases that a fit makes from detections. The cache holds vectors for all of its words.

Choices are separated by commas, and one that is repeated is drawn more often. In each, _ stands for the thing described
and {} for a colour or another thing. A choice without _ is said alone, or after all else.
"""

import re
from collections.abc import Iterable

from arca.extract.coco import coco_class
from arca.extract.text.tokens import split_words

PERSON, UNNAMED = "person", "thing"
PLACEHOLDER = re.compile(r"LABEL_\d+|N/A|[\W\d_]*")  # what checkpoints have in place of a class's name
ARTICLES, PRONOUNS = "a, the", "one, one, thing"
SYNONYMS = {
    PERSON: "man, man, guy, guy, woman, woman, person, lady, girl, boy, kid, child, dude, player",
    **dict.fromkeys(["skateboard", "snowboard", "surfboard"], "board"),
    **dict.fromkeys(["apple", "orange"], "fruit"),
    "airplane": "plane, jet",
    "backpack": "bag",
    "baseball bat": "bat",
    "baseball glove": "glove",
    "bicycle": "bike",
    "boat": "ship",
    "bottle": "jar",
    "bowl": "dish, plate, food",
    "cake": "dessert",
    "car": "vehicle, van, suv",
    "cat": "kitten",
    "cell phone": "phone",
    "chair": "seat",
    "couch": "sofa",
    "cow": "animal, bull",
    "cup": "glass, mug, drink",
    "dining table": "table",
    "dog": "puppy",
    "donut": "doughnut",
    "handbag": "bag, purse",
    "hot dog": "hotdog",
    "laptop": "computer, screen",
    "motorcycle": "bike, motorbike",
    "oven": "stove",
    "pizza": "slice",
    "potted plant": "plant, flowers",
    "refrigerator": "fridge",
    "remote": "controller",
    "sandwich": "burger, bread",
    "sheep": "animal, lamb",
    "sports ball": "ball",
    "suitcase": "luggage, bag, case",
    "teddy bear": "bear, teddy",
    "tennis racket": "racket",
    "truck": "vehicle, van",
    "tv": "monitor, screen, television, computer",
    "wine glass": "glass",
}
COLOUR_WORDS = {
    **{colour: colour for colour in ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown")},
    "black": "black, black, dark",
    "white": "white, white, white, light",
    "gray": "gray, grey, silver",
    "tan": "tan, beige, light brown",
}

# Each fact, with how readily people mention it, and its wordings.
PLACES = {
    **{
        fact: said
        for side, end in (("left", "first"), ("right", "last"))
        for fact, said in {
            side: (3, f"{side} _, {side} _, _ on {side}, _ on the {side}, _ {side}, _ on {side} side, _ to the {side}"),
            f"far {side}": (1.5, f"far {side} _, _ far {side}, {side}most _, _ on the {side} edge, {end} _ on {side}"),
            f"second from {side}": (1.2, f"second _ from {side}, _ second from {side}, 2nd _ from the {side}"),
            f"third from {side}": (0.5, f"third _ from {side}, _ third from {side}, 3rd _ from the {side}"),
            f"top {side}": (2, f"top {side} _, _ top {side}, _ in the top {side} corner, upper {side} _"),
            f"bottom {side}": (2, f"bottom {side} _, _ bottom {side}, _ in the bottom {side} corner, lower {side} _"),
        }.items()
    },
    "middle": (2, "middle _, center _, _ in middle, _ in the middle, _ in the center, _ center"),
    "top": (0.7, "top _, upper _, _ on top, _ at the top, _ top"),
    "bottom": (0.7, "bottom _, lower _, _ at the bottom, _ on bottom, _ bottom"),
    "front": (1, "front _, _ in front, closest _, _ closest to us, _ in the foreground, _ nearest the camera, _ front"),
    "back": (1, "back _, _ in back, _ in the background, _ behind, farthest _, blurry _, _ in the back"),
    "big": (0.3, "big _, large _, biggest _, larger _, bigger _, adult _"),
    "small": (0.3, "small _, little _, smaller _, baby _, smallest _"),
    "tall": (0.15, "tall _, taller _, tallest _, standing _, _ standing"),
    "short": (0.1, "short _, shorter _, _ sitting, sitting _"),
    "cut off": (0.2, "partial _, _ cut off, half of _, part of _, _ barely visible"),
    "whole": (0.05, "whole _, full _, main _"),
}
COLOURED = {  # by region of the box
    "core": (6, "{} _, {} _, {} _, {} one, _ that is {}"),
    "torso": (
        6,
        "_ in {}, _ in {}, {} shirt, {} shirt, _ in {} shirt, _ in a {} shirt, {} shirt _, {} jacket, _ wearing {}, "
        "_ with {} top, _ wearing a {} shirt, _ in {} coat, {}, {} _, {} dress",
    ),
    "legs": (0.6, "{} pants, _ in {} pants, {} shorts, _ with {} shorts"),
    "head": (0.3, "{} hat, _ with {} hair, {} hair, _ in {} cap, _ with {} helmet"),
}
RELATIONS = {
    "with": (1.5, "_ with {}, _ holding {}, _ holding a {}, _ with the {}"),
    "near": (0.5, "_ next to {}, _ near the {}, _ by {}, _ closest to {}, _ beside a {}"),
    "on": (0.5, "_ on {}, _ on the {}, _ on a {}"),
    "left of": (0.15, "_ left of {}, _ to the left of the {}"),
    "right of": (0.15, "_ right of {}, _ to the right of the {}"),
    "behind": (0.25, "_ behind {}, _ behind the {}"),
    "in front of": (0.2, "_ in front of {}, _ in front of the {}"),
    "under": (0.1, "_ under {}, _ below the {}"),
    "above": (0.1, "_ above {}, _ above the {}"),
}


def choices(text: str) -> list[str]:
    return text.split(", ")


def names_of(class_name: str) -> list[str]:
    """A class in plain English, from a checkpoint's spelling: "pottedplant", "Cabinet/shelf" or "bat_(animal)"."""
    if PLACEHOLDER.fullmatch(class_name):
        return [UNNAMED]
    if known := coco_class(class_name):
        return [known]
    spaced = re.sub(r"\(.*?\)|_|(?<=[a-z])(?=[A-Z][a-z])", " ", class_name)
    alternatives = [" ".join(split_words(name)) for name in re.split("[/,]", spaced)]
    return [name for name in alternatives if name] or [UNNAMED]


def nouns(class_name: str) -> list[str]:
    """A thing is mostly called by its class's name. A person seldom is."""
    names = names_of(class_name)
    synonyms = choices(SYNONYMS[names[0]]) if coco_class(class_name) in SYNONYMS else []
    return names * (1 if names == [PERSON] else 2 + len(synonyms)) + synonyms


def all_words(classes: Iterable[str]) -> set[str]:
    """Of the phrases that can be made for a detector with these classes. Without classes, none can."""
    named = [noun for name in classes for noun in nouns(name)]
    said = [text for facts in (PLACES, COLOURED, RELATIONS) for _, text in facts.values()]
    return set(split_words(" ".join([*named, *said, *COLOUR_WORDS.values(), ARTICLES, PRONOUNS]))) if named else set()
