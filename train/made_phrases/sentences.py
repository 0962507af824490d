"""Putting what a made phrase is to say into words, for a whole batch at once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from arca.cache.settings import FeatureSettings
from arca.cache.tables import PADDING
from arca.extract.text import vocabulary
from arca.train.made_phrases import wordings
from arca.train.made_phrases.chatter import Chatter
from arca.train.made_phrases.claims import NOTHING, Claims
from arca.train.made_phrases.message import Message
from arca.train.made_phrases.phrasebook import Phrasebook, Pieces, join, only, sometimes

# The share of phrases that have each of these, where they can.
ARTICLE, LANDMARK_ARTICLE, LINK = 0.25, 0.55, 0.08
AND_BEFORE_NOUN, AND_AFTER_NOUN, PLURAL_LANDMARK = 0.3, 0.2, 0.1
NOUN_LAST = 0.25  # with multilingual words


class Worded(NamedTuple):
    """B phrases in words."""

    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    joints: np.ndarray  # [B] the place of the "and" that begins the phrase for a second thing, or NOTHING


class Sentences:
    """Words messages with those of the wordings for which a cache has vectors."""

    def __init__(self, settings: FeatureSettings, claims: Claims, numbers: Mapping[str, int]) -> None:
        self.claims, self.numbers = claims, numbers
        self.claim_book = Phrasebook((claim.wordings for claim in claims.claims), numbers)
        nouns = [*map(vocabulary.nouns, settings.detector.classes), wordings.choices(wordings.PRONOUNS)]
        self.noun_book, self.pronouns = Phrasebook(nouns, numbers), len(nouns) - 1
        self.plural_book = Phrasebook((map(vocabulary.plural, each) for each in nouns[:-1]), numbers)
        all_of, *counted = map(wordings.choices, wordings.QUANTIFIERS.values())
        self.count_book = Phrasebook([all_of, [], *counted], numbers)  # the entries are those of `Message.counts`
        self.learned_book = Phrasebook([], numbers)
        self.chatter = Chatter(settings, numbers)

    def learn(self, learned_wordings: Sequence[str]) -> None:
        """Take on the user's words, in the order in which messages number them."""
        self.learned_book = Phrasebook(([wording] for wording in learned_wordings), self.numbers)

    def noun(self, classes: np.ndarray, is_plural: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw [B, L] a noun for each class, and nothing for NOTHING."""
        is_plural = is_plural & self.plural_book.is_sayable[classes]
        plurals = self.plural_book.draw(np.where(is_plural, classes, NOTHING), random).before
        return join(self.noun_book.draw(np.where(is_plural, NOTHING, classes), random).before, plurals)

    def subject_noun(self, message: Message, is_plural: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw [B, L] a noun for each message's class, or else a pronoun."""
        is_vague = message.classes == NOTHING
        pronouns = self.noun_book.draw(np.where(is_vague, self.pronouns, NOTHING), random).before
        return join(pronouns, self.noun(message.classes, is_plural, random))

    def word(self, message: Message, random: np.random.Generator) -> Worded:
        """Put messages into words."""
        main, extra = (self._claim(columns, random) for columns in (message.main, message.extra))
        learned = self.learned_book.draw(message.learned, random)
        quantifier, is_one = self.count_book.draw(message.counts, random), message.counts == 1
        # "Blue shirt" stands in place of a noun, unless that noun has something to tell.
        keeps_noun = main.has_noun | (message.learned != NOTHING) | ~is_one
        first, second = only(main.has_noun, main.before), only(extra.has_noun, extra.before)
        subject = join(
            self.chatter.article(ARTICLE * (is_one & ~self.claims.is_negated[message.main]), random),
            quantifier.before,
            first,
            self.chatter.and_between(first, second, AND_BEFORE_NOUN, random),
            second,
            learned.before,
            only(keeps_noun & learned.has_noun, self.subject_noun(message, ~is_one & quantifier.has_noun, random)),
            only(~keeps_noun, main.before),
        )
        # "Skateboard on 的 boy" is the order of languages whose noun comes last.
        particle = self.chatter.particle(NOUN_LAST * keeps_noun, random)
        is_noun_last = particle[:, 0] != PADDING
        predicate = self._predicate(message, main, is_noun_last, random)
        main_clause = join(only(keeps_noun & ~main.has_noun, main.before), predicate)
        extra_clause = join(learned.after, only(~extra.has_noun, extra.before), extra.after)
        # After a negation, the extra clause would seem negated too.
        extra_leads = sometimes(0.6, len(subject), random) | self.claims.is_negated[message.main]
        between = self.chatter.and_between(main_clause, extra_clause, AND_AFTER_NOUN, random)
        clauses = join(
            only(extra_leads, extra_clause),
            only(extra_leads, between),
            main_clause,
            only(~extra_leads, between),
            only(~extra_leads, extra_clause),
        )
        subject, rest = join(only(is_noun_last, clauses), particle, subject), only(~is_noun_last, clauses)
        has_second = message.second != NOTHING
        more = join(self.chatter.joiner(has_second, random), only(has_second, join(subject, rest)[message.second]))
        tokens, ends = self.chatter.surround(subject, rest, more, random)
        return Worded(tokens, ends[:, :2], np.where(has_second, ends[:, 2], NOTHING))

    def _claim(self, columns: np.ndarray, random: np.random.Generator) -> Pieces:
        return self.claim_book.draw(self.claims.numbers[columns], random)

    def _predicate(
        self, message: Message, main: Pieces, is_noun_last: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Word the part of the main claim that follows the noun, such as "that is next to the blue train"."""
        is_plain = ~self.claims.is_negated[message.main]
        described = self._claim(message.of_landmark, random)
        landmark = join(
            self.chatter.article(LANDMARK_ARTICLE * (is_plain & (message.landmark_classes != NOTHING)), random),
            only(described.has_noun, described.before),  # what followed a landmark would be taken for the target's
            self.noun(message.landmark_classes, sometimes(PLURAL_LANDMARK, len(is_plain), random), random),
        )
        link = self.chatter.link(LINK * (is_plain & (main.after[:, 0] != PADDING)), random)
        landmark_leads = is_noun_last & sometimes(0.6, len(link), random)
        return join(only(landmark_leads, landmark), link, main.after, only(~landmark_leads, landmark))
