"""DistilBERT, the multilingual preset's encoder, in PyTorch alone. Importing transformers would triple a `predict`.

The modules are named as in the checkpoint. A test holds the output to that of transformers.
"""

from collections import OrderedDict
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from arca.cache.errors import ArcaError, listing
from arca.extract.sources import CONFIG, read_json
from arca.extract.text.vectors import WEIGHTS

EPSILON = 1e-12  # of every layer norm


class DistilBert(nn.Module):
    """This module turns [B, L] word pieces, without padding, into their [B, L, C] last hidden states."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.embeddings = Embeddings(config["vocab_size"], config["max_position_embeddings"], config["dim"])
        layers = (Layer(config["dim"], config["n_heads"], config["hidden_dim"]) for _ in range(config["n_layers"]))
        self.transformer = nn.Sequential(OrderedDict(layer=nn.Sequential(*layers)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Map a checkpoint into memory. Most of it is the embedding table, of which only the rows in use are read."""
        try:
            with torch.device("meta"):
                model = cls(read_json(folder / CONFIG))
            stored = load_file(folder / WEIGHTS)
            weights = {name.removeprefix("distilbert."): tensor.float() for name, tensor in stored.items()}
            missing = model.load_state_dict(weights, strict=False, assign=True).missing_keys
        except (KeyError, RuntimeError, SafetensorError) as error:
            raise ArcaError(f"The weights in {folder} are damaged, or do not fit its config.json: {error}") from error
        if missing:
            raise ArcaError(f"The checkpoint in {folder} lacks these weights:{listing(missing)}")
        return model.eval().requires_grad_(False)

    def forward(self, pieces: Tensor) -> Tensor:
        return self.transformer(self.embeddings(pieces))


class Embeddings(nn.Module):
    """The sum of each piece's embedding and its position's."""

    def __init__(self, pieces: int, positions: int, width: int) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding.from_pretrained(torch.empty(pieces, width))
        self.position_embeddings = nn.Embedding.from_pretrained(torch.empty(positions, width))
        self.LayerNorm = nn.LayerNorm(width, EPSILON)

    def forward(self, pieces: Tensor) -> Tensor:
        positions = torch.arange(pieces.shape[1], device=pieces.device)
        return self.LayerNorm(self.word_embeddings(pieces) + self.position_embeddings(positions))


class Layer(nn.Module):
    """Self-attention and then a feed-forward network, each followed by a layer norm."""

    def __init__(self, width: int, heads: int, hidden_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention = nn.ModuleDict({f"{name}_lin": nn.Linear(width, width) for name in ("q", "k", "v", "out")})
        self.sa_layer_norm = nn.LayerNorm(width, EPSILON)
        self.ffn = nn.Sequential(
            OrderedDict(lin1=nn.Linear(width, hidden_width), activation=nn.GELU(), lin2=nn.Linear(hidden_width, width))
        )
        self.output_layer_norm = nn.LayerNorm(width, EPSILON)

    def forward(self, states: Tensor) -> Tensor:
        by_head = (self.attention[f"{name}_lin"](states).unflatten(2, (self.heads, -1)) for name in "qkv")
        attended = scaled_dot_product_attention(*(each.transpose(1, 2) for each in by_head)).transpose(1, 2).flatten(2)
        states = self.sa_layer_norm(states + self.attention["out_lin"](attended))
        return self.output_layer_norm(states + self.ffn(states))
