"""Finding each phrase's subject, as (first word, word after the last): by rules, by spaCy's parser, or whole."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from arca.cache.errors import ArcaError, unknown
from arca.extract.sources import read_json
from arca.extract.text.spacy_models import META, find_spacy_model
from arca.extract.text.span_rules import subject_span

Span = tuple[int, int]
RULES, WHOLE, PARSER = "rules", "whole", "parser"
PARSER_MODEL = "en_core_web_sm"


def describe_spans(method: str) -> str:
    """Return a method's name as a cache records it. The parser's has its version, on which its chunks depend."""
    if method not in (RULES, WHOLE, PARSER):
        raise unknown("--spans method", method, (RULES, WHOLE, PARSER))
    if method == PARSER:
        return f"{PARSER_MODEL}-{read_json(find_spacy_model(PARSER_MODEL) / META)['version']}"
    return method


class SubjectFinder:
    """A function from phrases to the spans of their subjects, by one of the three methods."""

    def __init__(self, described: str, parser_folder: Path | None = None) -> None:
        """`described` is from `describe_spans`. A parser is the installed one, unless its folder is given."""
        self.method = described
        self.parser = None if described in (RULES, WHOLE) else _load_parser(parser_folder or find_parser(described))

    def __call__(self, phrases: Sequence[tuple[str, ...]]) -> np.ndarray:
        """Return each phrase's subject as [B, 2]: its first word, and the word after its last."""
        unique = list(dict.fromkeys(phrases))
        spans = dict(zip(unique, self._find(unique), strict=True))
        return np.array([spans[words] for words in phrases], np.int32)

    def _find(self, phrases: Sequence[tuple[str, ...]]) -> Iterable[Span]:
        if not self.parser:
            return map(subject_span, phrases) if self.method == RULES else ((0, len(words)) for words in phrases)
        from spacy.tokens import Doc

        documents = self.parser.pipe((Doc(self.parser.vocab, list(words)) for words in phrases), batch_size=512)
        return map(_subject_chunk, tqdm(documents, "parse", len(phrases), unit="phrase", delay=1))


def find_parser(described: str) -> Path:
    """Return the installed parser's folder, or raise an error if that is not the version described."""
    if (installed := describe_spans(PARSER)) != described:
        raise ArcaError(f"These phrases need the parser {described}, but {installed} is installed.")
    return find_spacy_model(PARSER_MODEL)


def _load_parser(folder: Path) -> Any:
    folder = find_spacy_model(str(folder))
    import spacy

    # Noun chunks need the tagger and the attribute ruler too, and are silently absent without them.
    return spacy.load(folder, exclude=["lemmatizer", "ner"])


def _subject_chunk(document: Any) -> Span:
    """Pick the first noun chunk that is the subject or the root, else the first of any kind, else the whole phrase."""
    chunks = sorted(document.noun_chunks, key=lambda chunk: chunk.root.dep_ not in ("nsubj", "nsubjpass", "ROOT"))
    return (chunks[0].start, chunks[0].end) if chunks else (0, len(document))
