"""Refusing phrases that no run can read, which takes no model and no torch."""

from collections.abc import Sequence

from arca.cache import ArcaError
from arca.extract.annotations.rows import LONGEST_TEXT
from arca.extract.text.tokens import WORD, split_words


def require_words(phrases: Sequence[str]) -> None:
    """Refuse a phrase that has no word, is too long, or is not valid text."""
    for text in phrases:
        if isinstance(text, str) and (len(text) > LONGEST_TEXT or "\0" in text):
            raise ArcaError(f"The phrase {text[:30]!r} has a NUL, or more than {LONGEST_TEXT:,} characters.")
        if not (isinstance(text, str) and WORD.search(text) and split_words(text)):
            raise ArcaError(f"The phrase {text!r} has no word in it.")
        if text.encode(errors="replace").decode() != text:
            raise ArcaError(f"The phrase {text!a} is not UTF-8.")
