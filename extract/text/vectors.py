"""Frozen word vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open

from arca.cache import ArcaError
from arca.cache.settings import TextSettings
from arca.extract.sources import CONFIG, WEIGHTS, Registry

REGISTRY = Registry(
    role="source of word vectors",
    aliases={"minilm": "sentence-transformers/all-MiniLM-L6-v2"},
    families={"bert": "arca.extract.text.vectors:EmbeddingTable"},
    files=[CONFIG, "tokenizer.json", WEIGHTS],
)


class EmbeddingTable:
    """A language model's input embeddings, without its layers. A word is the mean of its pieces."""

    def __init__(self, folder: Path, settings: TextSettings) -> None:
        from tokenizers import Tokenizer

        try:
            self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            with safe_open(folder / WEIGHTS, "numpy") as weights:
                names = weights.keys()
                (name,) = (name for name in names if name.endswith("word_embeddings.weight"))
                self.table = weights.get_tensor(name).astype(np.float32)
        except Exception as error:  # tokenizers raises nothing narrower
            raise ArcaError(f"{folder} lacks a readable tokenizer and table of word embeddings: {error}") from error
        self.tokenizer.no_padding()

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        """[V, C], with zeros for a word that has no known piece."""
        special = {number for number, token in self.tokenizer.get_added_tokens_decoder().items() if token.special}
        vectors = np.zeros((len(words), self.table.shape[1]), np.float32)
        for row, encoding in enumerate(self.tokenizer.encode_batch(list(words), add_special_tokens=False)):
            if pieces := [piece for piece in encoding.ids if piece not in special]:
                vectors[row] = self.table[pieces].mean(0)
        return vectors
