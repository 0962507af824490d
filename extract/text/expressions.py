"""From annotation rows to the cache's tables of expressions and words."""

import logging
from collections.abc import Sequence

import numpy as np

from arca.cache.boxes import lists_to_xyxy, xywh_to_xyxy
from arca.cache.errors import ArcaError
from arca.cache.settings import FeatureSettings, TextSettings
from arca.cache.tables import NO_OUTLINE, PADDING, TRAIN, Expressions, Outlines, Words, strings
from arca.extract.annotations import Row
from arca.extract.runtime.collector import without_cycle_collection
from arca.extract.text import vectors
from arca.extract.text.spans import SubjectFinder
from arca.extract.text.tokens import tokenize
from arca.extract.text.vocabulary import PARTICLES, all_words

logger = logging.getLogger(__name__)


@without_cycle_collection()
def tabulate(
    rows: Sequence[Row],
    photo_names: Sequence[str],
    features: FeatureSettings,
    known_words: Words | None = None,
    known_rows: Expressions | None = None,
    *,
    is_earlier: bool = False,
) -> tuple[Expressions, Words]:
    """Make the cache's tables of expressions and words from annotation rows.

    Where the text is the same, the cache's previous tables spare loading the word vectors and the parser.
    It reports how many words are unknown, unless these are a cache's earlier settings.
    """
    texts, settings = [row.text or "" for row in rows], features.text
    made_words = all_words(features.detector.classes)
    if made_words and settings.word_vectors == "encoder":
        made_words.update(PARTICLES)
    same_rows = known_rows if known_rows and known_rows.texts.tolist() == texts else None
    if same_rows and known_words and made_words <= set(known_words.words.tolist()):
        return expressions_of(rows, photo_names, same_rows.tokens, same_rows.subject_spans), known_words
    phrases = tokenize(texts, settings.max_tokens, made_words, settings.by_dictionary)
    words = _with_vectors(phrases.vocabulary, settings, known_words)
    spans = same_rows.subject_spans if same_rows else SubjectFinder(settings.spans)(phrases.phrases)
    if not is_earlier and (tokens := phrases.tokens[phrases.tokens != PADDING]).size:
        unknown = np.count_nonzero(words.vectors, axis=1)[tokens] == 0
        if unknown.all():
            raise ArcaError(f"{settings.name} knows none of the phrases' words. Choose other --words.")
        logger.info(f"{len(rows):,} phrases: {unknown.mean():.1%} of their words are unknown to {settings.name}.")
    return expressions_of(rows, photo_names, phrases.tokens, spans), words


def _with_vectors(vocabulary: Sequence[str], settings: TextSettings, known: Words | None) -> Words:
    """Make the table of these words. The source is loaded only for those that `known` lacks."""
    found = dict(zip(known.words.tolist(), known.vectors, strict=True)) if known else {}
    if new := [word for word in vocabulary if word not in found]:
        found.update(zip(new, vectors.load_words(settings).vectors(new), strict=True))
    return Words(strings(vocabulary), np.stack([found[word] for word in vocabulary]))


def expressions_of(
    rows: Sequence[Row], photo_names: Sequence[str], tokens: np.ndarray, spans: np.ndarray
) -> Expressions:
    """Make the table of expressions from rows whose tokens and subject spans are known."""
    photo_rows = {name: number for number, name in enumerate(photo_names)}
    spellings: dict[str, str] = {}  # a data set keeps its first
    segmentations = _kept_segmentations(rows)
    outline_rows = {text: number for number, text in enumerate(_distinct(segmentations))}
    return Expressions(
        photos=np.array([photo_rows[row.image] for row in rows], np.int32),
        texts=strings(row.text or "" for row in rows),
        tokens=tokens,
        subject_spans=spans,
        splits=strings(row.split for row in rows),
        datasets=strings(spellings.setdefault(row.dataset.casefold(), row.dataset) for row in rows),
        boxes_xyxy=xywh_to_xyxy(np.array([row.bbox or (np.nan,) * 4 for row in rows])),
        box_scores=np.array([np.nan if row.score is None else row.score for row in rows], np.float32),
        several_xyxy=lists_to_xyxy([row.bboxes or () for row in rows]),
        lists_nothing=np.array([row.bboxes == () for row in rows], bool),
        outlines=np.array([outline_rows.get(text, NO_OUTLINE) for text in segmentations], np.int32),
    )


def outlines_of(rows: Sequence[Row]) -> Outlines:
    """Make the table of outlines to which `expressions_of` the same rows refers."""
    return Outlines(strings(_distinct(_kept_segmentations(rows))))


def _kept_segmentations(rows: Sequence[Row]) -> list[str]:
    """Give each row's segmentation if it can be scored against. Nothing trains on outlines, so train keeps none."""
    return [row.segmentation if row.split != TRAIN and row.score is None else "" for row in rows]


def _distinct(segmentations: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, segmentations)))
