"""A language model's token states, word by word. Caching, fine-tuning and prediction all run this one module."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModel

from arca.cache import ArcaError
from arca.cache.settings import TextSettings
from arca.cache.tables import TokenStates, phrase_id, strings
from arca.extract.runtime.devices import fast_precision
from arca.extract.runtime.network import load_frozen
from arca.extract.text.vectors import REGISTRY, TOKENIZER

BATCH = 128


class LanguageModel(nn.Module):
    """A model such as BERT with its tokenizer, which gives a state for each word of a phrase."""

    def __init__(self, settings: TextSettings, device: torch.device) -> None:
        super().__init__()
        folder = REGISTRY.verified_path(settings)
        self.model = load_frozen(AutoModel, folder, unused="pooler").to(device)
        self.model.pooler = None
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self.tokenizer.enable_padding(pad_id=self.model.config.pad_token_id or 0)
        self.tokenizer.no_truncation()

    def forward(self, phrases: Sequence[Sequence[str]]) -> Tensor:
        """Return [B, 1 + L, C] states: that of [CLS], then each word's as the mean of its pieces, then zeros."""
        encoded, device = self.tokenizer.encode_batch(list(map(list, phrases)), is_pretokenized=True), self.model.device
        if len(encoded[0].ids) > (most := self.model.config.max_position_embeddings - 2):
            longest = " ".join(max(phrases, key=len)[:8])
            raise ArcaError(f"The language model reads at most {most} word pieces. Shorten the phrase '{longest} ...'.")
        pieces = torch.tensor([(each.ids, each.attention_mask) for each in encoded], device=device)
        states = self.model(input_ids=pieces[:, 0], attention_mask=pieces[:, 1]).last_hidden_state.float()
        words = torch.tensor([[-1 if word is None else word for word in each.word_ids] for each in encoded])
        belongs = (torch.arange(max(map(len, phrases)))[:, None] == words[:, None]).to(states)
        return torch.cat([states[:, :1], belongs @ states / belongs.sum(2, keepdim=True).clamp(min=1)], 1)

    def tables(self, phrase_ids: Sequence[str]) -> Iterator[TokenStates]:
        """Yield the phrases' token states as a cache stores them, a batch at a time."""
        for start in range(0, len(phrase_ids), BATCH):
            phrases = [each.split(" ") for each in phrase_ids[start : start + BATCH]]
            with torch.inference_mode(), fast_precision(self.model.device):
                padded = self(phrases).half().cpu().numpy()
            ids = strings(each for words in phrases for each in [phrase_id(words)] + [""] * len(words))
            yield TokenStates(ids, np.concatenate([padded[row, : 1 + len(words)] for row, words in enumerate(phrases)]))
