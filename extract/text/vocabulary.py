"""The words for which a cache holds vectors beyond those of its phrases, so that a fit can make phrases of its own."""

import re
from collections.abc import Iterable

from arca.extract.coco import coco_class
from arca.extract.text.tokens import split_words

PERSON, UNNAMED = "person", "thing"
PLACEHOLDER = re.compile(r"LABEL_\d+|N/A|[\W\d_]*")  # what checkpoints have in place of a class's name
# The words of `arca.train.made_phrases.wordings`, which extraction cannot import. A test holds the two together.
GRAMMAR_WORDS = """
    2nd 3rd a above adult at baby back background barely behind beige below beside big bigger biggest black blue
    blurry bottom brown by camera cap center closest coat corner cut dark dress edge far farthest first foreground
    from front full gray green grey hair half hat helmet holding in is jacket large larger last left leftmost light
    little lower main middle near nearest next of off on one orange pants part partial pink purple red right
    rightmost second shirt short shorter shorts side silver sitting small smaller smallest standing tall taller
    tallest tan that the thing third to top under upper us visible wearing white whole with yellow
"""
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


def names_of(class_name: str) -> list[str]:
    """Return a class's names in plain English, from a spelling such as "pottedplant" or "Cabinet/shelf"."""
    if PLACEHOLDER.fullmatch(class_name):
        return [UNNAMED]
    if known := coco_class(class_name):
        return [known]
    spaced = re.sub(r"\(.*?\)|_|(?<=[a-z])(?=[A-Z][a-z])", " ", class_name)
    alternatives = [" ".join(split_words(name)) for name in re.split("[/,]", spaced)]
    return [name for name in alternatives if name] or [UNNAMED]


def nouns(class_name: str) -> list[str]:
    """List the nouns for a class, each repeated as often as it should be drawn.

    A thing is mostly called by its class's name. A person seldom is.
    """
    names = names_of(class_name)
    synonyms = SYNONYMS[names[0]].split(", ") if coco_class(class_name) in SYNONYMS else []
    return names * (1 if names == [PERSON] else 2 + len(synonyms)) + synonyms


def all_words(classes: Iterable[str]) -> set[str]:
    """Return all words of the phrases that can be made for a detector with these classes. Without classes, none can."""
    named = [noun for name in classes for noun in nouns(name)]
    return set(split_words(" ".join([*named, GRAMMAR_WORDS]))) if named else set()
