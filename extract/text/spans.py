"""Finding each phrase's subject, as (first word, word after the last): by rules, by spaCy's parser, or whole."""

from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from arca.cache.errors import ArcaError, unknown
from arca.extract.sources import read_json
from arca.extract.text.spacy_models import META, find_spacy_model
from arca.extract.text.span_rules import subject_span

Span = tuple[int, int]
RULES, WHOLE, PARSER = "rules", "whole", "parser"
PARSER_MODEL = "en_core_web_sm"


def describe_spans(method: str) -> str:
    """The method as a cache records it: the parser with its version, on which its chunks depend."""
    if method not in (RULES, WHOLE, PARSER):
        raise unknown("--spans method", method, (RULES, WHOLE, PARSER))
    if method == PARSER:
        return f"{PARSER_MODEL}-{read_json(find_spacy_model(PARSER_MODEL) / META)['version']}"
    return method


def subject_spans(phrases: Sequence[tuple[str, ...]], described: str) -> list[Span]:
    if described == WHOLE:
        return [(0, len(words)) for words in phrases]
    unique = list(dict.fromkeys(phrases))
    found = map(subject_span, unique) if described == RULES else _parse(unique, described)
    spans = dict(zip(unique, found, strict=True))
    return [spans[words] for words in phrases]


def _parse(phrases: Sequence[tuple[str, ...]], described: str) -> list[Span]:
    if (installed := describe_spans(PARSER)) != described:
        raise ArcaError(f"These phrases need the parser {described}, but {installed} is installed.")
    import spacy
    from spacy.tokens import Doc

    # Noun chunks need the tagger and the attribute ruler too, and are silently absent without them.
    parser = spacy.load(find_spacy_model(PARSER_MODEL), exclude=["lemmatizer", "ner"])
    documents = parser.pipe((Doc(parser.vocab, list(words)) for words in phrases), batch_size=512)
    return [_subject_chunk(document) for document in tqdm(documents, "parse", len(phrases), unit="phrase")]


def _subject_chunk(document: Any) -> Span:
    """The first chunk that is the subject or the root, else the first of any kind, else the whole phrase."""
    chunks = sorted(document.noun_chunks, key=lambda chunk: chunk.root.dep_ not in ("nsubj", "nsubjpass", "ROOT"))
    return (chunks[0].start, chunks[0].end) if chunks else (0, len(document))
