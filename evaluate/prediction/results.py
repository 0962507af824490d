"""What a `Grounder` answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thing:
    bbox: tuple[float, float, float, float]  # x, y, width, height in the pixels of the photo as displayed
    score: float  # how sure the head is that the phrase means this rather than something else, from 0 to 1
    class_name: str | None  # the detector's, if it has classes


@dataclass(frozen=True)
class Grounding(Thing):
    text: str
    subject_span: tuple[int, int]  # characters of `text`
    related: Thing | None  # the other half of its strongest relation; None without a relation encoder
    alternatives: tuple[Thing, ...]  # the next likeliest, in order

    @property
    def subject(self) -> str:
        return self.text[slice(*self.subject_span)]
