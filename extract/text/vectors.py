"""Frozen word vectors. Each source gives [V, C] float32 for a list of words, with zeros for those it does not know."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open

from arca.cache import ArcaError
from arca.cache.settings import ModelSettings, TextSettings
from arca.extract.sources import CONFIG, Family, Registry
from arca.extract.text.spacy_models import META, find_spacy_model

TOKENIZER, WEIGHTS = "tokenizer.json", "model.safetensors"
SPACY_NAME = re.compile(r"[a-z]{2,3}_[a-z]+_[a-z]+_(sm|md|lg)")
TABLE = Family("arca.extract.text.vectors:EmbeddingTable", (CONFIG, TOKENIZER, WEIGHTS))

REGISTRY = Registry(
    role="source of word vectors",
    aliases={"minilm": "sentence-transformers/all-MiniLM-L6-v2"},
    families={
        **dict.fromkeys(["bert", "distilbert", "mpnet", "xlm-roberta"], TABLE),
        "glove": Family("arca.extract.text.vectors:GloveFile", ()),
        "spacy": Family("arca.extract.text.vectors:SpacyVectors", ("vocab/vectors", "vocab/key2row")),
    },
)


def describe_words(name: str, cached: Sequence[ModelSettings]) -> ModelSettings:
    path = Path(name)
    if path.is_file():
        return REGISTRY.identify(path.name, str(path.resolve()), "glove")
    if path.suffix in {".txt", ".vec"}:
        raise ArcaError(f"{path} does not exist. GloVe's files are at https://nlp.stanford.edu/projects/glove.")
    if SPACY_NAME.fullmatch(name) or (path / META).is_file():
        return REGISTRY.identify(path.name, str(find_spacy_model(name)), "spacy")
    return REGISTRY.describe(name, cached)


class EmbeddingTable:
    """A language model's input embeddings, without its layers. A word is the mean of its pieces."""

    def __init__(self, folder: Path, settings: TextSettings) -> None:
        from tokenizers import Tokenizer

        try:
            self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
            with safe_open(folder / WEIGHTS, "numpy") as weights:
                names = weights.keys()
                (name,) = (name for name in names if name.endswith("word_embeddings.weight"))
                self.table = weights.get_tensor(name)
        except Exception as error:  # tokenizers raises nothing narrower
            raise ArcaError(f"{folder} lacks a readable tokenizer and table of word embeddings: {error}") from error
        self.tokenizer.no_padding()

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        special = {number for number, token in self.tokenizer.get_added_tokens_decoder().items() if token.special}
        vectors = np.zeros((len(words), self.table.shape[1]), np.float32)
        for row, encoding in enumerate(self.tokenizer.encode_batch(list(words), add_special_tokens=False)):
            if words[row] and (pieces := [piece for piece in encoding.ids if piece not in special]):
                vectors[row] = self.table[pieces].mean(0)
        return vectors


class GloveFile:
    """A line for each word: the word, then its numbers. word2vec's, which begin with two counts, also serve."""

    def __init__(self, path: Path, settings: TextSettings) -> None:
        self.path = path

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        rows, number = {word: row for row, word in enumerate(words) if word}, 1
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                first = file.readline().split()
                has_counts = len(first) == 2 and all(map(str.isdigit, first))
                width = int(first[1]) if has_counts else len(np.array(first[1:], float))
                if width < 2:
                    raise ValueError("a word and its numbers were expected")
                vectors = np.zeros((len(words), width), np.float32)
                file.seek(0)
                for number, line in enumerate(file, 1):
                    if line.strip() and (word := line.split(None, 1)[0]) in rows and not (has_counts and number == 1):
                        values = line.split()[1:]
                        if len(values) < width:
                            raise ValueError(f"{len(values)} numbers, not {width}")
                        if len(values) == width:  # if more, the word goes on after a space, as a few of GloVe's do
                            vectors[rows.pop(word)] = np.asarray_chkfinite(values, np.float32)
        except ValueError as error:
            raise ArcaError(f"{self.path}, line {number}: not GloVe's format, as unzipped UTF-8 ({error}).") from None
        return vectors


class SpacyVectors:
    def __init__(self, vocab_folder: Path, settings: TextSettings) -> None:
        from spacy.vocab import Vocab

        self.vocab = Vocab().from_disk(vocab_folder)
        if not self.vocab.vectors.size:
            raise ArcaError(f"The spaCy model {settings.name} has no word vectors. Those that end in _md and _lg do.")

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        return np.array([self.vocab.get_vector(word) for word in words], np.float32)
