"""How each fact can be said in English. Every word here must be in `arca.extract.text.vocabulary.GRAMMAR_WORDS`.

Choices are separated by commas, and one that is repeated is drawn more often. In each, _ stands for the thing described
and {} for a colour. A choice without _ is said in place of the thing's noun. A relation's landmark follows its wording.
A wording may claim only what its fact shows: a box that is short is not therefore "sitting".
"""

from typing import NamedTuple


class Wording(NamedTuple):
    """The ways to say one fact."""

    weight: float  # how readily people mention it
    choices: str
    negated_weight: float = 0  # how readily they deny it
    trust: float = 1  # how closely our measure of it agrees with theirs


# The grammar cannot tell a hat from hair, and says "hat or hair". The user's phrases may teach these one by one.
ONLY_IN_PAIRS = {"coat", "dress", "hair", "hat", "holding", "jacket", "shorts", "suit", "sweater"}
ARTICLES = "a, the, the"
PRONOUNS = "one, one, thing, object"
COLOUR_WORDS = {
    **{colour: colour for colour in ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown")},
    "black": "black, black, black, dark",
    "white": "white, white, white, white, light",
    "gray": "gray, grey, gray, grey, silver",
    "tan": "tan, beige, light brown",
}
ORDINALS = {
    2: "second, second, 2nd",
    3: "third, third, 3rd",
    4: "fourth, fourth, 4th",
    5: "fifth, 5th",
    6: "sixth, 6th",
    7: "seventh, 7th",
    8: "eighth, 8th",
    9: "ninth, 9th",
    10: "tenth, 10th",
}
COUNTED_FROM = {"left": 1, "right": 1, "top": 0.06, "bottom": 0.06, "front": 0.08, "back": 0.02}


def choices(text: str) -> list[str]:
    return text.split(", ")


def _sideways(side: str, end: str) -> dict[str, Wording]:
    plain = (
        f"{side} _, {side} _, {side} _, _ on {side}, _ on {side}, _ on the {side}, _ on the {side}, _ {side}, "
        f"_ on {side} side, _ to the {side}, _ at {side}, _ on the {side} side of the picture, {side} side _"
    )
    among = (
        f"{side} _, _ on {side}, _ on the {side}, _ on the {side}, {side}most _, {side} most _, _ furthest {side}, "
        f"_ farthest to the {side}, _ more to the {side}, first _ from the {side}, {end} _ on {side}, 1st _ from {side}"
    )
    corners = {
        f"{level} {side}": Wording(
            1.2,
            f"{level} {side} _, {level} {side} _, _ {level} {side}, _ in the {level} {side} corner, "
            f"{other} {side} _, _ at {other} {side}, _ on {side} {level}, {side} {level} _",
            trust=2,
        )
        for level, other in (("top", "upper"), ("bottom", "lower"))
    }
    far = f"far {side} _, _ far {side}, _ on the far {side}, _ on the {side} edge, _ on very {side}"
    return {
        side: Wording(3, plain, 1.2),
        f"{side}most": Wording(0.7, among, 0.2, trust=1.5),
        f"far {side}": Wording(1, far, trust=1.5),
        **corners,
    }


def _counted(place: int, start: str) -> Wording:
    frames = "{} _ from START, {} _ from the START, _ {} from START, _ {} from the START, {} from START _"
    frames += ", from the START the {} _, {} _ starting at the START"
    said = [frame.format(word) for frame in choices(frames) for word in choices(ORDINALS[place])]
    return Wording(COUNTED_FROM[start], ", ".join(said).replace("START", start), trust=1.5)


PLACES = {
    **_sideways("left", "first"),
    **_sideways("right", "last"),
    **{f"{place} from {start}": _counted(place, start) for place in ORDINALS for start in COUNTED_FROM},
    "middle": Wording(
        2, "middle _, center _, _ in middle, _ in the middle, _ in the center, _ center, centre _", 0.2, trust=1.5
    ),
    "top": Wording(0.7, "top _, upper _, _ on top, _ at the top, _ top, highest _, higher _", 0.15),
    "bottom": Wording(0.7, "bottom _, lower _, _ at the bottom, _ on bottom, _ bottom, lowest _", 0.15),
    "front": Wording(
        1,
        "front _, front _, _ in front, closest _, _ closest to us, _ in the foreground, _ nearest the camera, _ front, "
        "closer _, nearer _",
        0.3,
        trust=0.7,
    ),
    "back": Wording(
        1,
        "back _, _ in back, _ in the background, _ behind, _ in the back, _ further away, background _",
        0.2,
    ),
    "big": Wording(0.3, "big _, large _, biggest _, larger _, bigger _, largest _", 0.1, trust=0.7),
    "small": Wording(0.3, "small _, little _, smaller _", 0.1, trust=0.7),
    "smallest": Wording(0.08, "smallest _", trust=1.5),
    "shortest": Wording(0.02, "shortest _", trust=1.5),
    "farthest": Wording(0.15, "farthest _, furthest _, _ farthest from the camera", trust=1.5),
    "second biggest": Wording(0.03, "second biggest _, second largest _"),
    "tall": Wording(0.15, "tall _, taller _, tallest _"),
    "short": Wording(0.1, "short _, shorter _"),
    "darker": Wording(0.2, "darker _, darkest _, dark _"),
    "lighter": Wording(0.2, "lighter _, lightest _, brighter _"),
    "cut off": Wording(0.2, "partial _, _ cut off, half of _, part of _, _ barely visible, half _"),
    "whole": Wording(0.05, "whole _, full _, main _"),
}
COLOURED = {  # by region of the box
    "core": Wording(6, "{} _, {} _, {} _, {} _, {} colored _, _ that is {}", 1.5, trust=0.7),
    "torso": Wording(
        6,
        "_ in {}, _ in {}, {} shirt, {} shirt, _ in {} shirt, _ in a {} shirt, {} shirt _, _ wearing {}, "
        "_ with {} top, _ wearing a {} shirt, _ dressed in {}, {}, {} _, {} top, _ with {} shirt, "
        "{} jacket or shirt, _ in {} shirt or jacket, _ in a {} coat or top, {} top or dress, "
        "_ in {} sweater or shirt, _ in {} clothes, _ wearing a {} suit or t shirt or top",
        0.7,
        trust=0.6,
    ),
    "legs": Wording(0.6, "{} pants, _ in {} pants, _ with {} pants, {} shorts or pants", trust=0.4),
    "head": Wording(0.3, "{} hat or hair, _ with {} hair or hat, _ with {} on head", trust=0.4),
}
RELATIONS = {
    "with": Wording(3, "_ with, _ with, _ with, _ that has, _ holding or with", 1),
    "near": Wording(1, "_ next to, _ next to, _ near, _ by, _ beside, _ close to", 0.05),
    "closest to": Wording(0.3, "_ closest to, _ nearest, _ closer to, _ nearest to"),
    "farthest from": Wording(0.1, "_ farthest from, _ furthest from, _ further from, _ away from"),
    "on": Wording(1, "_ on, _ on, _ on top of", 0.1),
    "left of": Wording(0.3, "_ left of, _ to the left of, _ on the left of"),
    "right of": Wording(0.3, "_ right of, _ to the right of, _ on the right of"),
    "behind": Wording(0.5, "_ behind"),
    "in front of": Wording(0.4, "_ in front of"),
    "under": Wording(0.2, "_ under, _ below, _ underneath"),
    "above": Wording(0.2, "_ above, _ over"),
    "bigger than": Wording(0.02, "_ bigger than, _ larger than"),
    "smaller than": Wording(0.02, "_ smaller than"),
}

# These hold of a thing whatever its rivals are like, as colours do. So they can hold of several things, or of none.
# A comparison cannot: "the tallest dog" is there as soon as any dog is.
ABSOLUTE = {"left", "right", "top", "bottom", "middle", "with", "near", "on"}
ABSOLUTE |= {f"{level} {side}" for level in ("top", "bottom", "far") for side in ("left", "right")}
ABSOLUTE |= {"left of", "right of", "behind", "in front of", "under", "above"}

# What stands before a noun, by how many things are meant. "Every" and "each" leave the noun in the singular.
QUANTIFIERS = {
    "all": "_, _, the _, the _, all _, all the _, all the _, all of the _, any _, every, every, each, every single",
    "two": "two _, two _, two _, the two _, 2 _, both _, both of the _, pair of _",
    "three": "three _, three _, the three _, 3 _, all three _",
    "four": "four _, four _, the four _, 4 _, all four _",
}
AND = "and"
JOINERS = "and, and, and, and, and, and, and, and also, as well as"  # between the phrases for two things

# Frames for a fact that does not hold, around the words that would stand before the noun, or after it.
NOT_BEFORE = "not the {} _, _ not {}, _ that is not {}, _ which isn t {}, _ that is not the {} one, non {} _"
NOT_BEFORE += ", _ other than the {} one, _ except the {} one"
NOT_AFTER = "_ not {}, _ that is not {}, _ that isn t {}, _ who is not {}, _ which is not {}, not the _ {}"
NOT_AFTER += ", _ but not the one {}, _ other than the one {}"
NOT_WITH = "_ without {}, _ without {}, _ with no {}, _ that has no {}, _ that doesn t have {}"
LINKS = "that is, which is, who is, that s"  # between a noun and what follows it

# Words to spare. A request is some of these parts in order, with the phrase before the last.
REQUEST = (
    "hi, hello, hey there, ok so, excuse me, thanks a lot, one more thing, well, all right, right, now, next",
    "if you have a moment, when you get a chance, if it is not too much trouble, i was wondering whether, "
    "i am looking at this photo and, we need labels for our project so, i can t seem to find it so, "
    "my friend sent me an image today and, i don t know much about these things but, if you don t mind",
    "please, can you, could you please, would you, i would like you to, i want you to, i need to, help me, "
    "it would be great if you could, try to, just, do you think you can",
    "find, show me, point to, locate, select, click on, highlight, identify, put a box on, outline, look for, "
    "tell me where to find, pick out, where is, this is, i mean, there is",
)
CLOSINGS = "please, thanks, thank you very much, for me, in this photo, in the image, in the picture, if you can"
