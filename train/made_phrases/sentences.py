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
from arca.train.made_phrases.phrasebook import Phrasebook, Pieces, join, only, sometimes

# The share of phrases that have each of these, where they can.
ARTICLE, LANDMARK_ARTICLE, LINK = 0.25, 0.55, 0.08
NOUN_LAST = 0.25  # with multilingual words


class Message(NamedTuple):
    """What each of B phrases is to say, before it has words."""

    classes: np.ndarray  # [B] the target's, or NOTHING for a pronoun
    learned: np.ndarray  # [B] one of the user's words, or NOTHING
    main: np.ndarray  # [B] a column of `Claims`, or NOTHING
    extra: np.ndarray  # [B] another, which is neither negated nor a relation
    landmark_classes: np.ndarray  # [B] NOTHING unless the main claim is a relation
    of_landmark: np.ndarray  # [B] a claim like `extra`

    def without_claims(self, rows: np.ndarray) -> "Message":
        """Leave only the class in the rows that this [B] mask marks."""
        return Message(self.classes, *(np.where(rows, NOTHING, column) for column in self[1:]))


class Sentences:
    """Words messages with those of the wordings for which a cache has vectors."""

    def __init__(self, settings: FeatureSettings, claims: Claims, numbers: Mapping[str, int]) -> None:
        self.claims, self.numbers = claims, numbers
        self.claim_book = Phrasebook((claim.wordings for claim in claims.claims), numbers)
        nouns = [*map(vocabulary.nouns, settings.detector.classes), wordings.choices(wordings.PRONOUNS)]
        self.noun_book, self.pronouns = Phrasebook(nouns, numbers), len(nouns) - 1
        self.learned_book = Phrasebook([], numbers)
        self.chatter = Chatter(settings, numbers)

    def learn(self, learned_wordings: Sequence[str]) -> None:
        """Take on the user's words, in the order in which messages number them."""
        self.learned_book = Phrasebook(([wording] for wording in learned_wordings), self.numbers)

    def noun(self, message: Message, random: np.random.Generator) -> np.ndarray:
        """Draw [B, L] a noun for each message's class, or else a pronoun."""
        return self.noun_book.draw(np.where(message.classes == NOTHING, self.pronouns, message.classes), random).before

    def word(self, message: Message, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Put messages into words, and return the [B, L] tokens with their subjects' [B, 2] spans."""
        main, extra = (self._claim(columns, random) for columns in (message.main, message.extra))
        learned = self.learned_book.draw(message.learned, random)
        # "Blue shirt" stands in place of a noun, unless that noun has something to tell.
        keeps_noun = main.has_noun | (message.learned != NOTHING)
        subject = join(
            self.chatter.article(ARTICLE * ~self.claims.is_negated[message.main], random),
            only(main.has_noun, main.before),
            only(extra.has_noun, extra.before),
            learned.before,
            only(keeps_noun & learned.has_noun, self.noun(message, random)),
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
        clauses = join(only(extra_leads, extra_clause), main_clause, only(~extra_leads, extra_clause))
        subject = join(only(is_noun_last, clauses), particle, subject)
        return self.chatter.surround(subject, only(~is_noun_last, clauses), random)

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
            self.noun_book.draw(message.landmark_classes, random).before,
        )
        link = self.chatter.link(LINK * (is_plain & (main.after[:, 0] != PADDING)), random)
        landmark_leads = is_noun_last & sometimes(0.6, len(link), random)
        return join(only(landmark_leads, landmark), link, main.after, only(~landmark_leads, landmark))
