"""Word vectors from a whole multilingual encoder, which puts a word near its translations. Its table alone does not."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from arca.extract.runtime.keeping import remembered, remembered_digest
from arca.extract.sources import CONFIG, read_json
from arca.extract.text.distilbert import DistilBert
from arca.extract.text.vectors import TABLE, WordPieces

PIECES_AT_ONCE = 1024
MOST_PIECES = 64  # of one word
REMEMBERED = 10_000  # words
# All of an encoder's outputs share a large mean, which would drown their differences. That of these words is taken
# off, so that a word's vector is the same in every cache. Whoever changes them changes the format of caches and runs.
CENTRE_WORDS = """
    the a of in on with and not that is behind near under between left right top bottom front middle first second last
    big small tall old young dark white black red blue green striped wooden empty open standing sitting holding
    wearing looking eating man woman child people hand head shirt hat dog horse bird car train table chair cup
    food window street tree
"""

Pieces = tuple[int, ...]


class SpellingEncoder(nn.Module):
    """This module turns the [B, L] pieces of B equally long spellings into the [B, C] means of their last states."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        config = read_json(folder / CONFIG)
        if (config.get("model_type"), config.get("activation")) == ("distilbert", "gelu"):
            self.model: nn.Module = DistilBert.load(folder)
        else:
            self.model = AnyEncoder(folder)

    def forward(self, pieces: Tensor) -> Tensor:
        return self.model(pieces).mean(1)


class AnyEncoder(nn.Module):
    """Any other encoder, as transformers runs it, with the input and output of `DistilBert`."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoModel

        from arca.extract.runtime.network import load_frozen

        super().__init__()
        self.model = load_frozen(AutoModel, folder, unused="pooler")
        self.model.pooler = None

    def forward(self, pieces: Tensor) -> Tensor:
        return self.model(input_ids=pieces).last_hidden_state


class WordEncoder:
    """A source of word vectors that runs a language model on each word alone. Threads may share it.

    A word's vector is the mean of the last hidden states, less a fixed centre. It runs on the CPU in float32, so that a
    word gets the same vector in a cache and in a prediction, whatever its batch.
    """

    def __init__(self, folder: Path) -> None:
        self.pieces = WordPieces(folder)
        self.pieces.tokenizer.enable_truncation(MOST_PIECES)
        self.model = SpellingEncoder(folder)
        depends_on = [CENTRE_WORDS, *(remembered_digest(folder / name) for name in TABLE.files)]
        self.centre = np.frombuffer(remembered(lambda: self._find_centre().tobytes(), depends_on), np.float32).copy()
        self.width = len(self.centre)
        self._recent: dict[str, np.ndarray] = {}  # the least recently used comes first
        self._lock = threading.Lock()

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        with self._lock:
            found = {word: self._recent[word] for word in words if word in self._recent}
        new = self._encode([word for word in words if word not in found])
        found |= {word: vector - self.centre for word, vector in new.items()}
        with self._lock:
            for word, vector in found.items():
                self._recent.pop(word, None)
                self._recent[word] = vector
            while len(self._recent) > REMEMBERED:
                del self._recent[next(iter(self._recent))]
        zeros = np.zeros(self.width, np.float32)
        return np.array([found.get(word, zeros) for word in words], np.float32).reshape(len(words), self.width)

    def _find_centre(self) -> np.ndarray:
        """Return the mean vector of `CENTRE_WORDS`, or zeros if none of them can be tokenised."""
        if found := self._encode(CENTRE_WORDS.split()):
            return np.mean(list(found.values()), 0)
        return np.zeros(self.model(torch.zeros(1, 1, dtype=torch.long)).shape[1], np.float32)

    def _encode(self, words: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the uncentred vectors of those words that can be tokenised."""
        spellings = {word: found for word in words if (found := self.pieces.spellings(word))}
        inputs = list(dict.fromkeys(pieces for found in spellings.values() for pieces in found))
        means: dict[Pieces, np.ndarray] = {}
        with tqdm(desc="encode words", total=len(inputs), unit="spelling", delay=2) as bar, torch.inference_mode():
            for batch in _batches(inputs):
                means.update(zip(batch, self.model(torch.tensor(batch)).numpy(), strict=True))
                bar.update(len(batch))
        return {word: np.mean([means[pieces] for pieces in found], 0) for word, found in spellings.items()}


def _batches(inputs: Sequence[Pieces]) -> Iterator[list[Pieces]]:
    """Yield batches of equally long inputs, which need no padding and no mask."""
    by_length = defaultdict(list)
    for pieces in inputs:
        by_length[len(pieces)].append(pieces)
    for length, group in by_length.items():
        size = PIECES_AT_ONCE // length
        yield from (group[start : start + size] for start in range(0, len(group), size))
