"""Choosing what to say. Like a person, the speaker prefers facts that set a thing apart from others of its class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from arca.cache.tables import COLOURS, REGIONS, Table
from arca.train.made_phrases import wordings
from arca.train.made_phrases.facts import Facts
from arca.train.made_phrases.wordings import Wording, choices

NOTHING = -1
DRAWS = 48  # of claims about each anchor, from which all of its phrases choose
LEAST_TRUTH = 0.25  # of anything that is said
DOUBT = 0.002  # what a listener allows a claim that does not hold, as detections and colours can be wrong
EVIDENCE_STEP = -0.06  # evidence is kept in bytes, as multiples of this
TARGET_POWER = 0.38  # targets are drawn by the prior to this power, so that small things get their turn


class Claim(NamedTuple):
    """A fact or its negation, with every way to say it."""

    weight: float
    wordings: list[str]
    trust: float
    is_negated: bool = False
    is_absolute: bool = False  # see `wordings.ABSOLUTE`


@dataclass(frozen=True)
class Descriptions(Table):
    """What can be said of the anchors of P photos. A column is a claim, with a landmark if it is a relation."""

    log_prior: np.ndarray  # [P, K] how readily a listener picks each anchor, whatever is said
    salience: np.ndarray  # [P, K] how readily the speaker describes it
    drawn: np.ndarray  # [P, K, DRAWS] columns that are true of each anchor, or NOTHING
    evidence: np.ndarray  # [P, columns + 1, K] the log-likelihood that each is said of an anchor; 0 for NOTHING


class Claims:
    """All that the speaker can claim of an anchor: its own facts, its relations to the others, and their negations."""

    def __init__(self, top_k: int) -> None:
        coloured = (_in_colour(wordings.COLOURED[region], colour) for region in REGIONS for colour in COLOURS)
        own, relations = [*wordings.PLACES.values(), *coloured], list(wordings.RELATIONS.values())
        self._denied = [number for number, fact in enumerate(own) if fact.negated_weight]
        plain = [_stated(fact, name in wordings.ABSOLUTE) for name, fact in wordings.PLACES.items()]
        plain += [_stated(fact, is_absolute=True) for fact in own[len(plain) :]]
        plain += [_negated(own[number]) for number in self._denied]
        related = [_stated(fact, name in wordings.ABSOLUTE) for name, fact in wordings.RELATIONS.items()]
        related += [_negated(fact) for fact in relations if fact.negated_weight]
        self.claims = plain + related
        # Each of these has an entry for each column, and a last one for NOTHING.
        of_relations = len(plain) + np.arange(len(related)).repeat(top_k)
        self.numbers = np.concatenate([np.arange(len(plain)), of_relations, [NOTHING]])
        self.landmarks = np.concatenate([[NOTHING] * len(plain), np.tile(np.arange(top_k), len(related)), [NOTHING]])
        weights, _, trust, is_negated, is_absolute = zip(*self.claims, Claim(0, [], 1), strict=True)
        self.weights, self.trust = (np.array(each, np.float32)[self.numbers] for each in (weights, trust))
        self.is_negated, self.is_absolute = (np.array(each)[self.numbers] for each in (is_negated, is_absolute))

    def describe(
        self, facts: Facts, is_person: np.ndarray, is_sayable: np.ndarray, random: np.random.Generator
    ) -> Descriptions:
        """Draw true claims about each confident anchor, from those that `is_sayable` marks."""
        weights, trust = self.weights[:-1], self.trust[:-1]
        truths, log_prior = self._truths(facts, is_person), facts.log_prior()
        salience = np.exp(TARGET_POWER * log_prior) * facts.confidence + 1e-30
        is_target = facts.confidence > 0
        own = truths[is_target]
        # This is the probability that someone who hears the class and the claim picks the anchor.
        heard = (facts.same_class * salience[:, None]) @ truths
        understood = own * salience[is_target][:, None] / (heard[is_target] + 1e-30)
        appeal = own * (own > LEAST_TRUTH) * understood * weights * is_sayable[self.numbers[:-1]]
        drawn = np.full((*salience.shape, DRAWS), NOTHING, np.int16)
        drawn[is_target] = draw(appeal, DRAWS, random)
        steps = (trust * np.log(truths + DOUBT) / EVIDENCE_STEP).clip(0, 255).astype(np.uint8)
        evidence = np.pad(steps.transpose(0, 2, 1), ((0, 0), (0, 1), (0, 0)))
        return Descriptions(log_prior, salience, drawn, evidence)

    def _truths(self, facts: Facts, is_person: np.ndarray) -> np.ndarray:
        """Give the truths [P, K, columns]."""
        places, relations = facts.places(), facts.relations()
        colours = facts.colours(is_person).reshape(*is_person.shape, -1)
        own = np.concatenate([*(places[name][..., None] for name in wordings.PLACES), colours], 2)
        deniable = own[..., self._denied]
        columns = [own, _denial(facts, deniable, deniable), *(relations[name] for name in wordings.RELATIONS)]
        for name in (name for name, fact in wordings.RELATIONS.items() if fact.negated_weight):
            to_any = relations[name] @ facts.same_class  # "without a hat" denies the relation to every hat
            columns.append(_denial(facts, relations[name], to_any) * (1 - facts.same_class))
        return np.concatenate(columns, 2, dtype=np.float32)


def draw(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw [rows, count] columns in proportion to [rows, columns] weights. A row of zeros gives NOTHING."""
    totals = weights.cumsum(1, dtype=float)
    rows = np.arange(len(weights))[:, None]
    # With each row's shares moved into an interval of its own, one search serves all rows.
    shares = rows + totals / totals[:, -1:].clip(min=1e-300)
    found = np.searchsorted(shares.ravel(), rows + random.random((len(weights), count)), "right")
    return np.where(totals[:, -1:] > 0, found - rows * weights.shape[1], NOTHING)


def _denial(facts: Facts, truths: np.ndarray, in_any_way: np.ndarray) -> np.ndarray:
    """Give the truth of a negation. A fact is denied where it is plainly false of an anchor, and true of a peer."""
    return np.square((1 - 2.5 * in_any_way).clip(0)) * (facts.peers @ truths + 0.01).clip(max=1)


def _in_colour(fact: Wording, colour: str) -> Wording:
    said = (fact.choices.replace("{}", word) for word in choices(wordings.COLOUR_WORDS[colour]))
    return fact._replace(choices=", ".join(said))


def _stated(fact: Wording, is_absolute: bool) -> Claim:
    return Claim(fact.weight, choices(fact.choices), fact.trust, is_absolute=is_absolute)


def _negated(fact: Wording) -> Claim:
    """Negate the wordings that stand on one side of the noun. The others have no plain negation."""
    negations = []
    for before, noun, after in (wording.partition("_") for wording in dict.fromkeys(choices(fact.choices))):
        link, _, rest = after.strip().partition(" ")
        if not noun or (before and after) or link == "that" or " or " in after:
            continue
        if link == "with":
            negations += choices(wordings.NOT_WITH.replace("{}", rest))
        else:
            negations += choices((wordings.NOT_BEFORE if before else wordings.NOT_AFTER).replace("{}", before + after))
    return Claim(fact.negated_weight, negations, 1, is_negated=True)
