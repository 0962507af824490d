"""Frozen word vectors. Each source gives [V, C] float32 for a list of words, with zeros for those it does not know."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors import SafetensorError, safe_open

from arca.cache import ArcaError
from arca.cache.settings import ModelSettings, TextSettings
from arca.extract.sources import CONFIG, Family, Registry
from arca.extract.text.spacy_models import META, find_spacy_model

TOKENIZER, WEIGHTS = "tokenizer.json", "model.safetensors"
MULTILINGUAL = "multilingual"
ENGLISH = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "bert": "google-bert/bert-base-uncased"}
LONGEST_WORD = 200  # bytes
SPACY_FILES = [f"vocab/{name}" for name in ("vectors", "vectors.cfg", "key2row", "strings.json")]
SPACY_NAME = re.compile(r"[a-z]{2,3}_[a-z]+_[a-z]+_(sm|md|lg)")
TABLE = Family("arca.extract.text.vectors:EmbeddingTable", (CONFIG, TOKENIZER, WEIGHTS))

REGISTRY = Registry(
    role="source of word vectors",
    aliases={**ENGLISH, MULTILINGUAL: "sentence-transformers/distiluse-base-multilingual-cased-v2"},
    families={
        **dict.fromkeys(["bert", "distilbert", "mpnet", "xlm-roberta"], TABLE),
        "glove": Family("arca.extract.text.vectors:GloveFile", ()),
        "spacy": Family("arca.extract.text.vectors:SpacyVectors", SPACY_FILES),
    },
)


def is_multilingual(settings: TextSettings) -> bool:
    """Tell whether these word vectors are meant for more languages than English."""
    return settings.word_vectors == "encoder" or MULTILINGUAL in settings.name


def describe_words(name: str, cached: Sequence[ModelSettings]) -> ModelSettings:
    """Identify a source of word vectors: a GloVe file, a spaCy model, or a language model's name or folder."""
    path = Path(name)
    if path.is_file():
        return REGISTRY.identify(path.name, str(path.resolve()), "glove")
    if path.suffix in {".txt", ".vec"}:
        raise ArcaError(f"{path} does not exist. GloVe's files are at https://nlp.stanford.edu/projects/glove.")
    if SPACY_NAME.fullmatch(name) or (path / META).is_file():
        return REGISTRY.identify(path.name, str(find_spacy_model(name)), "spacy")
    return REGISTRY.describe(name, cached)


class WordSource(Protocol):
    """A loaded source of word vectors."""

    def vectors(self, words: Sequence[str]) -> np.ndarray: ...


def load_words(settings: TextSettings) -> WordSource:
    """Load the source that gives word vectors in the way that these settings name."""
    if settings.word_vectors == "table":
        return REGISTRY.load(settings)
    from arca.extract.text.word_encoder import WordEncoder  # torch takes a second to load

    return WordEncoder(REGISTRY.verified_path(settings))


class WordPieces:
    """A language model's tokenizer, for single words."""

    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        try:
            self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        except Exception as error:  # tokenizers raises nothing narrower
            raise ArcaError(f"{folder} lacks a readable tokenizer: {error}") from error
        self.tokenizer.no_padding()
        self.special = {number for number, token in self.tokenizer.get_added_tokens_decoder().items() if token.special}

    def of(self, word: str) -> list[int]:
        """Return the numbers of a word's pieces. There are none if it cannot be tokenised."""
        pieces = self.tokenizer.encode(word, add_special_tokens=False).ids if word else []
        return [piece for piece in pieces if piece not in self.special]

    def spellings(self, word: str) -> list[tuple[int, ...]]:
        """Return an encoder's input for the word in lower case and capitalised, if those can be tokenised.

        Phrases are read in lower case, and a cased model knows German nouns and many names only with their capital.
        """
        spellings = [each for each in dict.fromkeys([word, word.capitalize()]) if self.of(each)]
        return [tuple(self.tokenizer.encode(each).ids) for each in spellings]


class EmbeddingTable:
    """Word vectors from a language model's input embeddings, without its layers. A word is the mean of its pieces."""

    def __init__(self, folder: Path, settings: TextSettings) -> None:
        self.pieces = WordPieces(folder)
        try:
            with safe_open(folder / WEIGHTS, "numpy") as weights:
                names = weights.keys()
                (name,) = (name for name in names if name.endswith("word_embeddings.weight"))
                self.table = weights.get_tensor(name)
        except (SafetensorError, OSError, TypeError, ValueError) as error:
            raise ArcaError(f"{folder} lacks a readable table of word embeddings: {error}") from error

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(words), self.table.shape[1]), np.float32)
        for row, word in enumerate(words):
            if pieces := self.pieces.of(word):
                vectors[row] = self.table[pieces].mean(0)
        return vectors


class GloveFile:
    """Word vectors from a text file with a line for each word: the word, then its numbers.

    word2vec's files, which begin with two counts, also serve.
    """

    def __init__(self, path: Path, settings: TextSettings) -> None:
        """Note only where each word's line starts: the files have gigabytes, of which few lines are wanted."""
        self.path, self.lines = path, dict[bytes, tuple[int, int]]()
        with path.open("rb") as file:
            first = file.readline().removeprefix(BOM_UTF8)
            fields = first.split()
            has_counts = len(fields) == 2 and all(map(bytes.isdigit, fields))
            self.width = int(fields[1]) if has_counts else len(fields) - 1
            start = file.seek(file.tell() - (0 if has_counts else len(first)))
            for number, line in enumerate(file, 1 + has_counts):
                word, *rest = line[:LONGEST_WORD].split(None, 2) or [b""]
                # A few of GloVe's entries are several words, such as "at name@domain.com".
                if rest and rest[0][-1:].isdigit():
                    self.lines.setdefault(word, (number, start))
                start += len(line)
        if self.width < 2 or not self.lines:
            raise self._refusal(1, "a word and its numbers were expected")

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(words), self.width), np.float32)
        with self.path.open("rb") as file:
            for row, word in enumerate(words):
                if place := self.lines.get(word.encode()):
                    file.seek(place[1])
                    try:
                        vectors[row] = np.asarray_chkfinite(file.readline().split()[1:], np.float32).reshape(self.width)
                    except ValueError:
                        raise self._refusal(place[0], f"{self.width} numbers were expected") from None
        return vectors

    def _refusal(self, line: int, cause: str) -> ArcaError:
        return ArcaError(f"{self.path}, line {line}: not GloVe's format, as unzipped UTF-8 ({cause}).")


class SpacyVectors:
    """Word vectors from a spaCy model's vocabulary."""

    def __init__(self, vocab_folder: Path, settings: TextSettings) -> None:
        from spacy.vocab import Vocab

        self.vocab = Vocab().from_disk(vocab_folder, exclude=["lookups"])
        if not self.vocab.vectors.size:
            raise ArcaError(f"The spaCy model {settings.name} has no word vectors. Those that end in _md and _lg do.")

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        return np.array([self.vocab.get_vector(word) for word in words], np.float32)
