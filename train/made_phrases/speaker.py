"""Choosing what to say. Like a person, the speaker prefers facts that set a thing apart from others of its class."""

import logging
from array import array
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from arca.cache import Cache
from arca.cache.tables import COLOURS, PADDING, REGIONS, Anchors, Expressions
from arca.extract.text import vocabulary
from arca.extract.text.tokens import split_words
from arca.train.made_phrases import wordings
from arca.train.made_phrases.facts import Facts

logger = logging.getLogger(__name__)

HELD_BYTES = 2**26
FACT_COUNTS = (0, 1, 1, 1, 1, 1, 2, 2, 2, 2)
PRONOUN_SHARE, ARTICLE_SHARE, FILLER_SHARE = 0.05, 0.15, 0.3


class MadePhrases(NamedTuple):
    """Made phrases with their targets, photo by photo, and as many for each of P photos."""

    tokens: np.ndarray  # [phrases, L]
    subject_spans: np.ndarray  # [phrases, 2]
    anchors: np.ndarray  # [phrases] what each describes


class Fact(NamedTuple):
    """Something that can be said of an anchor, with its wordings."""

    weight: float
    wordings: list[str]
    colour_words: Sequence[str] = ("",)
    landmark: int | None = None  # an anchor


class Speaker:
    """Makes phrases about the detections in a fit's photos."""

    def __init__(self, cache: Cache, rows: Expressions, anchors: Anchors, per_photo: int) -> None:
        """Photos are numbered as in `cache.photos_of(rows)`, and `anchors` are theirs."""
        classes = cache.settings.detector.classes
        self.photo_sizes, is_small = cache.photos_of(rows)[0].sizes, anchors.colours.nbytes < HELD_BYTES
        self.anchors = replace(anchors, colours=np.asarray(anchors.colours)) if is_small else anchors
        self.per_photo, self.most_words = per_photo, cache.settings.text.max_tokens or None
        self.numbers = {word: number for number, word in enumerate(cache.words.words.tolist())}
        own_words = vocabulary.all_words(classes)
        # An older cache has no vectors for words that were added to the wordings since. All else can still be said.
        self.lacking = sorted(own_words - self.numbers.keys())
        self.pronouns = self._sayable(wordings.choices(wordings.PRONOUNS))
        self.articles = self._sayable(wordings.choices(wordings.ARTICLES))
        self.nouns = [
            self._sayable(vocabulary.nouns(name)) or self._sayable([name]) or self.pronouns for name in classes
        ]
        self.is_person = np.array([vocabulary.names_of(name) == [vocabulary.PERSON] for name in classes])
        self.facts = list(map(self._in_known_words, _facts(cache.settings.detector.top_k)))
        self.weights = np.array([fact.weight for fact in self.facts], np.float32)
        self.tokens_of: dict[str, list[int]] = {}
        # People say much that the speaker cannot. Sprinkled in, their other words teach the head to read past them.
        is_other = ~_among(cache, own_words | {""})
        self.fillers = array("i", rows.tokens[is_other[rows.tokens]].astype(np.intc).tobytes())

    def speak(self, photos: np.ndarray, random: np.random.Generator) -> MadePhrases:
        anchors = self.anchors.take(photos)
        targets, facts = self._choose(anchors, self.photo_sizes[photos], random)
        chance, classes = Random(int(random.integers(2**63))), anchors.classes.tolist()
        phrases, spans = [], np.zeros((targets.size, 2), np.int32)
        for row, (target, pair) in enumerate(zip(targets.ravel().tolist(), facts.reshape(-1, 2).tolist(), strict=True)):
            subject, rest = self._word(classes[row // self.per_photo], target, pair, chance)
            phrases.append((subject + rest)[: self.most_words])
            spans[row, 1] = len(subject[: self.most_words])
        width = max(map(len, phrases))
        tokens = np.array([words + [PADDING] * (width - len(words)) for words in phrases], np.int32)
        return MadePhrases(tokens, spans, targets.ravel())

    def _choose(
        self, anchors: Anchors, sizes: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """[P, per photo] anchors, and [P, per photo, 2] different facts of each."""
        known = Facts(anchors, sizes)
        places, relations, salience = known.places(), known.relations(), known.salience() + 1e-12
        in_order = [
            *(places[name][..., None] for name in wordings.PLACES),
            known.colours(self.is_person[anchors.classes]).reshape(*salience.shape, -1),
            *(relations[name] for name in wordings.RELATIONS),
        ]
        truths = np.concatenate(in_order, 2, dtype=np.float32)  # [P, K, facts]
        targets = _draw(salience[:, None].repeat(self.per_photo, 1), random)
        chosen = np.arange(len(targets))[:, None], targets
        # The chance that a listener who hears the class and the fact picks the target.
        heard = (known.same_class[chosen] * salience[:, None]).astype(np.float32) @ truths
        understood = truths[chosen] * salience[chosen][..., None] / (heard + 1e-20)
        appeal = truths[chosen] * understood * self.weights
        first = _draw(appeal, random)
        np.put_along_axis(appeal, first[..., None], 0, 2)
        return targets, np.stack([first, _draw(appeal, random)], 2)

    def _word(self, classes: list[int], target: int, facts: list[int], chance: Random) -> tuple[list[int], list[int]]:
        """A phrase's tokens, as its subject and the rest."""
        is_vague = chance.random() < PRONOUN_SHARE
        noun = chance.choice(self.pronouns if is_vague else self.nouns[classes[target]])
        subject, rest = self._tokens(noun), list[int]()
        for place, number in enumerate(facts[: chance.choice(FACT_COUNTS)]):
            if not (fact := self.facts[number]).weight:  # it is drawn only where nothing at all can be said
                continue
            argument = fact.colour_words if fact.landmark is None else self.nouns[classes[fact.landmark]]
            before, has_noun, after = chance.choice(fact.wordings).format(chance.choice(argument)).partition("_")
            if has_noun:
                subject, rest = self._tokens(before) + subject, rest + self._tokens(after)
            elif place:
                rest = rest + self._tokens(before)
            else:
                subject = self._tokens(before)
        if self.fillers and chance.random() < FILLER_SHARE:
            filler = chance.choices(self.fillers, k=chance.randint(1, 2))
            subject, rest = chance.choice(
                [(filler + subject, rest), (subject, filler + rest), (subject, rest + filler)]
            )
        if chance.random() < ARTICLE_SHARE:
            subject = self._tokens(chance.choice(self.articles)) + subject
        return subject, rest

    def _sayable(self, choices: Sequence[str]) -> list[str]:
        """The choices for whose every word the cache has a vector."""
        return [text for text in choices if all(word in self.numbers for word in split_words(text))]

    def _in_known_words(self, fact: Fact) -> Fact:
        said, colour_words = self._sayable(fact.wordings), self._sayable(fact.colour_words)
        return Fact(fact.weight if said and colour_words else 0, said, colour_words, fact.landmark)

    def _tokens(self, text: str) -> list[int]:
        if text not in self.tokens_of:
            self.tokens_of[text] = [self.numbers[word] for word in split_words(text)]
        return self.tokens_of[text]


def speaker_for(cache: Cache, rows: Expressions, anchors: Anchors, per_photo: int) -> Speaker | None:
    """Make a speaker, unless no phrases are wanted or the detector gives nothing to call things by."""
    if not per_photo:
        return None
    if all(vocabulary.PLACEHOLDER.fullmatch(name) for name in cache.settings.detector.classes):
        logger.warning("No phrases are made from detections, as the detector has no classes.")
        return None
    speaker = Speaker(cache, rows, anchors, per_photo)
    if speaker.lacking:
        logger.info(
            f"Made phrases go without {len(speaker.lacking)} words that the cache lacks, such as "
            f"'{speaker.lacking[0]}'. To add them, run extract-features again, which computes no photo."
        )
    return speaker


def _facts(top_k: int) -> list[Fact]:
    """In the order of `Speaker._choose`'s truths."""
    places, coloured, relations = (
        {name: Fact(weight, wordings.choices(text)) for name, (weight, text) in table.items()}
        for table in (wordings.PLACES, wordings.COLOURED, wordings.RELATIONS)
    )
    colour_words = [wordings.choices(wordings.COLOUR_WORDS[colour]) for colour in COLOURS]
    return [
        *places.values(),
        *(coloured[region]._replace(colour_words=words) for region in REGIONS for words in colour_words),
        *(fact._replace(landmark=anchor) for fact in relations.values() for anchor in range(top_k)),
    ]


def _draw(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An index along the last axis, in proportion to the weights."""
    totals = weights.cumsum(-1)
    return (totals < random.random((*weights.shape[:-1], 1)) * totals[..., -1:]).sum(-1)


def _among(cache: Cache, words: set[str]) -> np.ndarray:
    """Mark [V] which of the cache's words are among these."""
    return np.array([word in words for word in cache.words.words.tolist()])
