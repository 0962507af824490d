"""Telling phrases in English from those in other languages."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import regex

from arca.extract.annotations import Row
from arca.extract.coco import CLASSES
from arca.extract.text import span_rules
from arca.extract.text.tokens import split_words
from arca.extract.text.vocabulary import all_words

SAMPLE = 2000
SURELY_ENGLISH = {"the", "left", "right"}  # and one word in twenty of those settles it
FEWEST_WORDS = 1.8  # on average. Bare nouns such as "zebra" and "pizza" belong to no language in particular
FAMILIAR_SHARE = 0.5  # of the words; other languages share a few with English, such as "in", "a" and "pizza"
LEAD = 15  # in log likelihood, of the likeliest language over English
MOST_FILES = 20  # more are taken for parts of one, such as a file for each photo
NOT_LATIN = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.VERSION1)


def foreign_files(rows: Sequence[Row]) -> list[str]:
    """List the annotation files whose phrases are plainly in another language than English."""
    by_file = defaultdict(list)
    for row in rows:
        if row.text:
            by_file[row.file].append(row.text)
    if len(by_file) > MOST_FILES:
        return list(by_file) if is_plainly_foreign([text for texts in by_file.values() for text in texts]) else []
    return [file for file, texts in by_file.items() if is_plainly_foreign(texts)]


def is_plainly_english(texts: Sequence[str]) -> bool:
    """Tell whether the phrases, taken together, consist of familiar English words. In doubt, they do not."""
    words = _sample(texts)[1]
    if 20 * sum(word in SURELY_ENGLISH for word in words) >= len(words):
        return True
    return sum(word in _familiar_words() for word in words) >= FAMILIAR_SHARE * len(words)


def is_plainly_foreign(texts: Sequence[str]) -> bool:
    """Tell whether the phrases, taken together, are in another language. In doubt, they are English."""
    if is_plainly_english(texts):  # the library learnt from sentences, and often takes English fragments for foreign
        return False
    phrases, words = _sample(texts)
    if 2 * sum(bool(NOT_LATIN.search(word)) for word in words) > len(words):
        return True
    if len(words) <= FEWEST_WORDS * len(phrases):
        return False
    import py3langid

    distinct = dict.fromkeys(map(" ".join, phrases))  # A phrase that is repeated is no further evidence.
    likelihoods = dict(py3langid.rank(" ".join(distinct)))
    likeliest = max(likelihoods, key=likelihoods.__getitem__)
    return likeliest != "la" and likelihoods[likeliest] - likelihoods["en"] > LEAD  # Latin would be names of species


def _sample(texts: Sequence[str]) -> tuple[list[list[str]], list[str]]:
    """Return some of the phrases, split into words, and all of those words that are not numbers."""
    phrases = [split_words(text) for text in texts[:: 1 + len(texts) // SAMPLE] if text]
    return phrases, [word for phrase in phrases for word in phrase if not word.isdecimal()]


@cache
def _familiar_words() -> set[str]:
    """Return the English words that referring phrases mostly consist of."""
    return all_words(CLASSES).union(span_rules.LINKS, span_rules.PLACES, span_rules.QUALITIES)
