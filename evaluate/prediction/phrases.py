"""Preparing phrases for a run's head, once for any number of photos."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from arca.cache.tables import TokenStates, Words, strings
from arca.evaluate.prediction.export import PARSER_FOLDER
from arca.evaluate.prediction.wording import require_words
from arca.extract.text import vectors
from arca.extract.text.spans import SubjectFinder
from arca.extract.text.tokens import split_words, tokenize
from arca.extract.text.unknown import UnknownWords
from arca.extract.text.vocabulary import all_words
from arca.train.runs import Run

logger = logging.getLogger(__name__)


class EncodedPhrases(NamedTuple):
    """B phrases with what the frozen models gave for them."""

    texts: Sequence[str]
    tokens: np.ndarray  # [B, L]
    subject_spans: np.ndarray  # [B, 2]
    words: Words
    states: Callable[[tuple[str, ...]], TokenStates]  # for the phrases' ids; computed when first asked for
    unknown_words: Sequence[tuple[str, ...]]  # of each phrase


class PhraseEncoder:
    """A run's word vectors, parser and language model, as one function of phrases. Threads may share it."""

    def __init__(self, run: Run, device: torch.device) -> None:
        features, parser = run.models(), run.path / PARSER_FOLDER
        self._settings, self._max_words = features.text, run.record.max_words
        self._subjects = SubjectFinder(features.text.spans, parser if parser.is_dir() else None)
        self._words = vectors.load_words(features.text)
        trained_on = all_words(features.detector.classes).union(run.record.train_phrase_words, run.record.vocabulary)
        self._unknown_among = UnknownWords(features.text, self._words, trained_on)
        self._language = None
        if run.record.method.reads_states:
            from arca.extract.text.language_model import LanguageModel  # transformers takes seconds to load

            self._language = LanguageModel(features.text, device)
        self._parser_lock = threading.Lock()

    def __call__(self, texts: Sequence[str]) -> EncodedPhrases:
        require_words(texts)
        tokenized = tokenize(texts, self._settings.max_tokens, by_dictionary=self._settings.by_dictionary)
        with self._parser_lock:
            subject_spans = self._subjects(tokenized.phrases)
        words = Words(strings(tokenized.vocabulary), self._words.vectors(tokenized.vocabulary))
        unknown = self._unknown_among(words)
        unknown_words = [
            tuple(dict.fromkeys(word for word in phrase if word in unknown))
            for phrase in words.words[tokenized.tokens].tolist()
        ]
        return EncodedPhrases(texts, tokenized.tokens, subject_spans, words, cache(self._states), unknown_words)

    def warn_of_cuts(self, texts: Sequence[str]) -> None:
        limit = self._max_words
        for text in texts:
            if limit and (unread := " ".join(split_words(text, self._settings.by_dictionary)[limit:])):
                logger.warning(f"A phrase is cut, as this run reads only {limit} words. It ignores: {unread}")

    def _states(self, phrase_ids: Sequence[str]) -> TokenStates:
        assert self._language
        return TokenStates.join(list(self._language.tables(phrase_ids)))
