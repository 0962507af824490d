"""The words for which a cache holds vectors beyond those of its phrases, so that a fit can make phrases of its own."""

import re
from collections.abc import Iterable, Sequence
from zlib import crc32

from arca.extract.coco import coco_class
from arca.extract.text.tokens import split_words

PERSON, UNNAMED = "person", "thing"
PLACEHOLDER = re.compile(r"LABEL_\d+|N/A|[\W\d_]*")  # what checkpoints have in place of a class's name
# The words of `arca.train.made_phrases.wordings`, which extraction cannot import. A test holds the two together.
GRAMMAR_WORDS = """
    10th 1st 2 2nd 3 3rd 4 4th 5th 6th 7th 8th 9th a about above all also am an and any as at away back background
    barely be behind beige below beside big bigger biggest black blue both bottom box brighter brown but by camera can
    center centre chance click close closer closest clothes coat colored corner could cut dark darker darkest do doesn
    don dress dressed each edge eighth every except excuse far farthest fifth find first for foreground four fourth
    friend from front full further furthest get gray great green grey hair half has hat have head hello help hey hi
    higher highest highlight holding i identify if image in is isn it jacket just know labels large larger largest last
    left leftmost light lighter lightest like little locate look looking lot lower lowest main me mean middle mind
    moment more most much my near nearer nearest need next ninth no non not now object of off ok on one or orange other
    our out outline over pair pants part partial photo pick picture pink please point project purple put red right
    rightmost s second seem select sent seventh shirt short shorter shortest shorts show side silver single sixth small
    smaller smallest so starting suit sweater t tall taller tallest tan tell tenth than thank thanks that the there
    these thing things think third this three to today too top trouble try two under underneath upper us very visible
    want was we wearing well when where whether which white who whole with without wondering would yellow you
"""
# These say nothing of any thing, so a phrase stays true with them. They teach the head to read past words.
FILLERS = """
    able about actually after again almost already also although always an and answer any anyway anywhere appears are as
    ask basically be because been before being believe bit both busy called certainly check clearly come could course
    day definitely described despite did does doing done during easily easy else enough even ever exactly example fact
    few fine frame friday getting give given go going good got guess had help here honestly hope how however idea
    important indeed interested into its job kind later let likely list located lot made make many matter may maybe
    might moment morning much must myself name need nice note notice obviously oh okay our particular perhaps pic
    place possible pretty probably problem question quick quite rather ready really reason recently remember said say
    scene see seems seen sending shall should shown simply since some something soon sort still such suppose sure
    talking task their them then they those though thought through time together tomorrow too truly understand until
    upon use useful usually view wanted was way ways week were what whenever whether while why will wish word work yes
    yesterday yet your
"""
# Other names for every thing of a class.
SYNONYMS = {
    PERSON: "person, man or woman, woman or man, guy or lady, lady or guy, guy or girl, someone, human",
    **dict.fromkeys(["skateboard", "snowboard", "surfboard"], "board"),
    **dict.fromkeys(["apple", "orange"], "fruit"),
    **dict.fromkeys(["bear", "cow", "elephant", "giraffe", "horse", "sheep", "zebra"], "animal"),
    **dict.fromkeys(["broccoli", "carrot"], "vegetable, food"),
    **dict.fromkeys(["bus", "car", "truck"], "vehicle"),
    **dict.fromkeys(["pizza", "sandwich"], "food"),
    "airplane": "plane, aircraft",
    "backpack": "bag",
    "baseball bat": "bat",
    "baseball glove": "glove",
    "bicycle": "bike",
    "bowl": "dish, container",
    "cake": "dessert",
    "cell phone": "phone",
    "chair": "seat",
    "couch": "sofa",
    "dining table": "table",
    "donut": "doughnut",
    "handbag": "bag, purse",
    "hot dog": "hotdog",
    "laptop": "computer, screen",
    "motorcycle": "bike, motorbike",
    "oven": "stove",
    "potted plant": "plant",
    "refrigerator": "fridge",
    "remote": "controller",
    "sports ball": "ball",
    "suitcase": "luggage, bag, case",
    "teddy bear": "bear, teddy",
    "tennis racket": "racket",
    "tv": "monitor, screen, television",
    "wine glass": "glass",
}
# Names for some things of a class, or for their parts, which the detector cannot tell from the others.
KINDS = {
    PERSON: "man, man, guy, guy, woman, woman, lady, girl, boy, kid, child, dude, player, male, female, "
    "baby, toddler, teenager, adult, gentleman, mom, dad, men, women, people, skier, surfer, skater, snowboarder, "
    "skateboarder, rider, batter, catcher, umpire, chef, worker, officer, arm, hand, legs, head, face, body, "
    "shirt, jeans",
    "airplane": "jet",
    "boat": "ship",
    "bottle": "jar",
    "bowl": "plate, food",
    "car": "van, suv",
    "cat": "kitten",
    "cow": "bull, calf",
    "cup": "glass, mug, drink",
    "dog": "puppy",
    "pizza": "slice",
    "potted plant": "flowers",
    "sandwich": "burger, bread",
    "sheep": "lamb",
    "truck": "van",
    "tv": "computer",
}
IRREGULAR_PLURALS = {
    **{noun: noun for noun in ("aircraft", "broccoli", "food", "luggage", "sheep")},
    "child": "children",
    "knife": "knives",
    "man": "men",
    "mouse": "mice",
    "person": "people",
    "someone": "persons",
    "woman": "women",
}
# Chinese and Japanese put all that describes a thing before its noun, and join the two with these.
PARTICLES = ("的", "的", "の")
OFTEN_MISTYPED = "left right middle center front back bottom second third black white green yellow shirt woman"
TYPOS_PER_WORD = 6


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
    """List what any thing of a class may truthfully be called. A name that is repeated is used more.

    A kind is said only as "van or car", which teaches its class, and nothing of which cars are vans.
    """
    names, known = names_of(class_name), coco_class(class_name)
    synonyms = SYNONYMS[known].split(", ") if known in SYNONYMS else []
    kinds = KINDS[known].split(", ") if known in KINDS else []
    either = [frame.format(kind, known) for kind in kinds for frame in ("{0} or {1}", "{1} or {0}")]
    plain = names * (1 if names == [PERSON] else 2 + len(synonyms)) + synonyms
    return plain * (1 + len(either) // len(plain)) + either


def plural(noun: str) -> str:
    """Put one of `nouns` into the plural: "wine glass", "man or woman" or "slice of bread"."""
    if " or " in noun:
        return " or ".join(map(plural, noun.split(" or ")))
    head, of, rest = noun.partition(" of ")
    start, space, word = head.rpartition(" ")
    if word in IRREGULAR_PLURALS:
        word = IRREGULAR_PLURALS[word]
    elif re.search("(ss|us|x|z|ch|sh)$", word):
        word += "es"
    elif re.search("[^aeiou]y$", word):
        word = f"{word[:-1]}ies"
    elif re.search("[a-rt-z]$", word) and word not in IRREGULAR_PLURALS.values():
        word += "s"
    return start + space + word + of + rest


def mistyped_words(classes: Iterable[str]) -> set[str]:
    """List the words for which made phrases have typing errors."""
    words = [*OFTEN_MISTYPED.split(), *(word for name in classes for word in names_of(name)[0].split())]
    return {word for word in words if len(word) > 3}


def typos(word: str) -> list[str]:
    """Misspell a word by swapping, dropping or doubling a letter. The choice depends on the word alone."""
    splits = [(word[:place], word[place], word[place + 1 :]) for place in range(1, len(word) - 1)]
    edits = {start + after[0] + letter + after[1:] for start, letter, after in splits}
    edits |= {start + 2 * letter + after for start, letter, after in splits}
    if len(word) > 5 or word in ("left", "right"):  # other short words would turn into real ones, as "black" does
        edits |= {start + after for start, _, after in splits}
    return sorted(edits - {word, "let", "sing"}, key=lambda typo: crc32(typo.encode()))[:TYPOS_PER_WORD]


def all_words(classes: Sequence[str]) -> set[str]:
    """List the words of the phrases that can be made for a detector with these classes. Without classes, none can."""
    named = [noun for name in classes for noun in nouns(name)]
    misspelt = [typo for word in mistyped_words(classes) for typo in typos(word)]
    return (
        set(split_words(" ".join([*named, *map(plural, named), *misspelt, GRAMMAR_WORDS, FILLERS]))) if named else set()
    )
