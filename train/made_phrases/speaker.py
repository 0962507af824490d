"""Making phrases: choosing a target and what to say of it, and working out whom those words may mean."""

import logging
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arca.cache import Cache
from arca.cache.tables import PADDING, Anchors, Expressions
from arca.extract.text import vocabulary
from arca.train.made_phrases import wordings
from arca.train.made_phrases.claims import DRAWS, NOTHING, Claims, Descriptions, draw
from arca.train.made_phrases.facts import Facts
from arca.train.made_phrases.lexicon import Lexicon
from arca.train.made_phrases.listener import Listener
from arca.train.made_phrases.message import ALL, MOST_COUNTED, Message
from arca.train.made_phrases.phrasebook import join, only, sometimes
from arca.train.made_phrases.sentences import Sentences
from arca.train.recipes import Recipe

logger = logging.getLogger(__name__)

# Descriptions take a byte for each anchor and column. Where all photos' would take more, each batch works out its own.
REMEMBERED_BYTES, BYTES_AT_ONCE = 2**28, 2**19
# The share of phrases that have each of these, where they can.
ONE_CLAIM, TWO_CLAIMS, DESCRIBED_LANDMARK, PRONOUN, LEARNED_WORD = 0.9, 0.5, 0.25, 0.07, 0.7
PLURAL, SECOND_THING, RANDOM_CLASS = 0.08, 0.04, 0.04
PLURAL_OF_RANDOM_CLASS, BARE_PLURAL = 0.4, 0.2  # of those
COUNTS = {ALL: 0.65, 2: 0.23, 3: 0.08, MOST_COUNTED: 0.04}  # the share of plurals that ask for so many


class MadePhrases(NamedTuple):
    """B made phrases with what they mean, photo by photo, and as many for each of P photos."""

    message: Message
    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    joints: np.ndarray  # [B] the place of the "and" before the phrase for a second thing, or NOTHING
    fits: np.ndarray  # [B, K] the probability that it means each anchor; zeros if its photo lacks the class
    holds: np.ndarray | None  # [B, P, K] how true it is of every anchor in the batch, if matches are taught


class Speaker:
    """Makes phrases about the detections in a fit's photos."""

    def __init__(self, cache: Cache, rows: Expressions, anchors: Anchors, recipe: Recipe) -> None:
        """Photos are numbered as in `cache.photos_of(rows)`, and `anchors` are theirs."""
        self.anchors, self.per_photo, self.seed = anchors, recipe.made_phrases, recipe.seed
        self.teaches_matches = recipe.learns_matches
        self.photo_sizes = cache.photos_of(rows)[0].sizes
        self.max_words = cache.settings.text.max_tokens
        detector = cache.settings.detector
        numbers = {word: number for number, word in enumerate(cache.words.words.tolist())}
        # An older cache has no vectors for words that were added to the wordings since. All else can still be said.
        self.lacking = sorted(vocabulary.all_words(detector.classes) - numbers.keys())
        self.is_person = np.array([vocabulary.names_of(name) == [vocabulary.PERSON] for name in detector.classes])
        self.claims = Claims(detector.top_k)
        self.photo_bytes = detector.top_k * len(self.claims.numbers)
        self.sentences = Sentences(cache.settings, self.claims, numbers)
        known = {"", *vocabulary.GRAMMAR_WORDS.split(), *vocabulary.FILLERS.split()} - wordings.ONLY_IN_PAIRS
        self.is_learnable = np.array([word not in known for word in numbers])
        self.lexicon = Lexicon([], np.zeros(0), np.zeros((len(anchors), 0, detector.top_k), np.uint8))

    def learn(self, lexicon: Lexicon) -> None:
        """Use these words of the user's from now on."""
        self.lexicon = lexicon
        self.sentences.learn(lexicon.wordings)

    def speak(self, photos: np.ndarray, random: np.random.Generator) -> MadePhrases:
        """Make `per_photo` phrases on each of these photos."""
        is_remembered = len(self.anchors) * self.photo_bytes <= REMEMBERED_BYTES
        described = self._all_descriptions.take(photos) if is_remembered else self._describe(photos, random)
        listener = Listener(self.claims, self.lexicon, described, photos, self.anchors.classes[photos])
        targets = draw(described.salience, self.per_photo, random).ravel()
        message = self._choose(described, photos, targets, random)
        if self.teaches_matches:
            message = self._vary(message, targets, random)
        tokens, spans, joints = self.sentences.word(message, random)
        if 0 < self.max_words < tokens.shape[1]:  # a phrase that is cut could say the opposite, so only its noun stays
            is_too_long = tokens[:, self.max_words] != PADDING
            message = message.without_claims(is_too_long)
            nouns = self.sentences.subject_noun(message, np.zeros(len(tokens), bool), random)
            tokens = join(only(~is_too_long, tokens), only(is_too_long, nouns))[:, : self.max_words]
            spans[is_too_long] = np.outer((tokens[is_too_long] != PADDING).sum(1), [0, 1])
            joints[is_too_long] = NOTHING
        holds = listener.holds(message) if self.teaches_matches else None
        return MadePhrases(message, tokens, spans, joints, listener.fits(message), holds)

    @cached_property
    def _all_descriptions(self) -> Descriptions:
        return self._describe(np.arange(len(self.anchors)), np.random.default_rng(self.seed))

    def _describe(self, photos: np.ndarray, random: np.random.Generator) -> Descriptions:
        parts, is_sayable = [], self.sentences.claim_book.is_sayable
        for some in np.array_split(photos, min(len(photos), 1 + len(photos) * self.photo_bytes // BYTES_AT_ONCE)):
            anchors = self.anchors.take(some)
            facts = Facts(anchors, self.photo_sizes[some])
            parts.append(self.claims.describe(facts, self.is_person[anchors.classes], is_sayable, random))
        return Descriptions.join(parts)

    def _choose(
        self, described: Descriptions, photos: np.ndarray, targets: np.ndarray, random: np.random.Generator
    ) -> Message:
        """Decide what to say of each target."""
        count, own_photo = len(targets), np.arange(len(photos)).repeat(self.per_photo)
        classes = self.anchors.classes[photos].astype(int)

        def claim_about(anchors: np.ndarray, is_said: np.ndarray) -> np.ndarray:
            return np.where(is_said, described.drawn[own_photo, anchors, random.integers(DRAWS, size=count)], NOTHING)

        def if_plain(columns: np.ndarray) -> np.ndarray:
            is_plain = (self.claims.landmarks[columns] == NOTHING) & ~self.claims.is_negated[columns]
            return np.where(is_plain, columns, NOTHING)

        main = claim_about(targets, sometimes(ONE_CLAIM, count, random))
        is_stated = ~self.claims.is_negated[main]  # a negation stands alone, or its scope would be unclear
        extra = if_plain(claim_about(targets, is_stated & sometimes(TWO_CLAIMS, count, random)))
        landmarks, own_classes = self.claims.landmarks[main], classes[own_photo, targets]
        landmark_classes = np.where(landmarks == NOTHING, NOTHING, classes[own_photo, landmarks])
        is_described = (landmark_classes == own_classes) | sometimes(DESCRIBED_LANDMARK, count, random)
        is_vague = sometimes(PRONOUN, count, random) | ~self.sentences.noun_book.is_sayable[own_classes]
        learned = self.lexicon.draw(photos[own_photo], targets, random)
        return Message(
            classes=np.where(is_vague, NOTHING, own_classes),
            counts=np.ones(count, int),
            second=np.full(count, NOTHING),
            learned=np.where(sometimes(LEARNED_WORD, count, random) & ~is_vague, learned, NOTHING),
            main=main,
            extra=np.where(extra == main, NOTHING, extra),
            landmark_classes=landmark_classes,
            of_landmark=if_plain(claim_about(landmarks, is_described & is_stated & (landmarks != NOTHING))),
        )

    def _vary(self, message: Message, targets: np.ndarray, random: np.random.Generator) -> Message:
        """Turn some messages into ones about a class drawn at random, into plurals, or into ones about two things."""
        count, sentences = len(targets), self.sentences
        # Some classes are in few of the photos, or in none. The head should know their names all the same.
        drawn = random.integers(len(self.is_person), size=count)
        is_drawn = sometimes(RANDOM_CLASS, count, random) & sentences.noun_book.is_sayable[drawn]
        classes = np.where(is_drawn, drawn, message.classes)

        counts = random.choice(list(COUNTS), count, p=list(COUNTS.values()))
        is_plural = sometimes(np.where(is_drawn, PLURAL_OF_RANDOM_CLASS, PLURAL), count, random) & (classes != NOTHING)
        is_plural &= sentences.plural_book.is_sayable[classes] & sentences.count_book.is_sayable[counts]
        is_bare = ~self.claims.is_absolute[message.main] | sometimes(BARE_PLURAL, count, random)
        message = message.without_claims(is_plural & is_bare)

        neighbours = np.roll(np.arange(count).reshape(-1, self.per_photo), 1, 1).ravel()  # on the same photo
        has_second = sometimes(SECOND_THING * sentences.chatter.can_join, count, random) & (
            targets != targets[neighbours]
        )
        return message._replace(
            classes=classes,
            counts=np.where(is_plural, counts, 1),
            learned=np.where(is_plural | is_drawn, NOTHING, message.learned),
            extra=np.where(is_plural, NOTHING, message.extra),
            second=np.where(has_second, neighbours, NOTHING),
        )


def speaker_for(cache: Cache, rows: Expressions, anchors: Anchors, recipe: Recipe) -> Speaker | None:
    """Make a speaker, unless no phrases are wanted or the detector gives nothing to call things by."""
    if not recipe.made_phrases:
        return None
    if all(vocabulary.PLACEHOLDER.fullmatch(name) for name in cache.settings.detector.classes):
        logger.warning("No phrases are made from detections, as the detector has no classes.")
        return None
    speaker = Speaker(cache, rows, anchors, recipe)
    if speaker.lacking:
        logger.info(
            f"Made phrases go without {len(speaker.lacking)} words that the cache lacks, such as "
            f"'{speaker.lacking[0]}'. To add them, run extract-features again, which computes no photo."
        )
    return speaker
