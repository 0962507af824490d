"""How each fact can be said in English. Every word here must be in `arca.extract.text.vocabulary.GRAMMAR_WORDS`.

Choices are separated by commas, and one that is repeated is drawn more often. In each, _ stands for the thing described
and {} for a colour or another thing. A choice without _ is said alone, or after all else.
"""

ARTICLES, PRONOUNS = "a, the", "one, one, thing"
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
