"""Telling phrases in another language from English ones."""

from collections.abc import Sequence

from arca.extract.text.tokens import split_words

SAMPLE = 2000
SURELY_ENGLISH = {"the", "left", "right"}  # and one word in twenty of those settles it
FEWEST_WORDS = 1.8  # on average. Bare nouns such as "zebra" and "pizza" belong to no language in particular


def is_plainly_foreign(texts: Sequence[str]) -> bool:
    """Tell whether the phrases, taken together, are in another language. In doubt, they are English."""
    import py3langid

    phrases = [split_words(text) for text in texts[:: 1 + len(texts) // SAMPLE] if text]
    words = [word for phrase in phrases for word in phrase]
    if 20 * sum(word in SURELY_ENGLISH for word in words) >= len(words):
        return False
    return len(words) > FEWEST_WORDS * len(phrases) and py3langid.classify(" ".join(words))[0] != "en"
