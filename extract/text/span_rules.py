"""The subject of an English phrase, by rules. Parsers expect sentences, and most referring phrases are fragments."""

from collections.abc import Sequence


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _words("a an the")
LINKS = _words(
    """about above across against along alongside among around at atop behind below beneath beside between beyond by
    facing from in inside into near nearby next of off on onto opposite out outside over past through to toward towards
    under underneath w with within without
    that thats there theres which who whom whose whos where while is are was were has have had but not
    held hidden worn seen shown cut"""
)
PLACES = _words(
    """left right top bottom middle center centre front back rear side corner edge end far upper lower up down
    leftmost rightmost topmost most very closest nearest farthest furthest closer foreground background row"""
)
QUALITIES = _words(
    """black white red green blue yellow brown gray grey pink purple tan beige gold silver dark light bright
    big bigger biggest small smaller smallest large larger largest little tall taller tallest short shorter long
    old older young younger blurry empty full half partial whole striped
    first second third fourth fifth last 1st 2nd 3rd 4th 5th two three other this and or just only all"""
)
NOUNS_LIKE_PARTICIPLES = _words(
    """awning bedding building ceiling clothing dressing duckling dumpling earring frosting icing painting pudding
    railing sibling something anything string stuffing thing topping spring swing dining"""
)


def subject_span(words: Sequence[str]) -> tuple[int, int]:
    """Find the leading noun phrase, as (first word, word after the last). Without a noun it is the whole phrase.

    It ends at the first preposition, participle or relative pronoun after its noun: "[left guy] holding a bat", "on the
    left a [man] in red", "[bottom half of sandwich] near plate".
    """
    start, has_noun = 0, False
    for position, word in enumerate(words):
        is_break = word in LINKS or word in ARTICLES
        if has_noun and (is_break or _is_participle(word)):
            return start, position
        if is_break and word != "of":
            start = position + 1
        has_noun |= not (is_break or _is_participle(word) or word in PLACES or word in QUALITIES)
    return (start if has_noun else 0), len(words)


def _is_participle(word: str) -> bool:
    return len(word) > 4 and word.endswith(("ing", "ed")) and word not in NOUNS_LIKE_PARTICIPLES
