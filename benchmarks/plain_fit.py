"""The baseline for training: ARCA's equations as printed, at the paper recipe's sizes, from PyTorch's stock layers.

Its batches are random tensors that are already in memory, with phrases padded to 15 tokens. Prints phrases a second,
in float32 or, if the hardware has it and it is faster, under bfloat16 autocast.
"""

import argparse
import time
from statistics import median

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from arca.extract.runtime.devices import fastest_dtype

B, K, L, D = 64, 17, 15, 512  # phrases and photos, anchors, tokens, and the head's width
WORDS, WORD_WIDTH, ANCHOR_WIDTH, EXPERT_WIDTH, GEOMETRY_WIDTH, PROTOTYPES = 10_000, 300, 256, 384, 64, 100
TAU, WARM_UP_STEPS = D**0.5, 2


def two_layers(inputs, hidden, outputs, activation=nn.ReLU):
    return nn.Sequential(nn.Linear(inputs, hidden), activation(), nn.Linear(hidden, outputs))


class Text(nn.Module):
    """Eq. 2 to 4."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.randn(WORDS, WORD_WIDTH))
        self.lstm = nn.LSTM(WORD_WIDTH, D, batch_first=True)
        self.attention = nn.TransformerEncoder(nn.TransformerEncoderLayer(D, 8, 4 * D, batch_first=True), 3)
        self.importance = two_layers(D, D, 1, nn.Tanh)

    def forward(self, tokens, is_padding):
        states = self.attention(self.lstm(self.embedding(tokens))[0], src_key_padding_mask=is_padding)
        beta = self.importance(states).masked_fill(is_padding[..., None], -torch.inf).softmax(1)
        return (beta * states).sum(1), states[:, :2].mean(1)


class Vision(nn.Module):
    """Eq. 1, 5, 6 and 8. With one expert, routing comes down to a sum."""

    def __init__(self):
        super().__init__()
        self.from_anchor, self.from_expert = nn.Linear(ANCHOR_WIDTH, D), nn.Linear(EXPERT_WIDTH, D)
        self.prototypes = nn.Parameter(torch.randn(PROTOTYPES, D) / TAU)
        self.gate, self.norm = two_layers(2 * D, D, D), nn.LayerNorm(D)
        self.delta = two_layers(8, GEOMETRY_WIDTH, GEOMETRY_WIDTH)
        self.relation = two_layers(2 * D + GEOMETRY_WIDTH, D, D)
        self.strength = two_layers(2 * D + GEOMETRY_WIDTH, D // 4, 1)

    def forward(self, anchors, experts, geometry):
        routed = self.from_anchor(anchors) + self.from_expert(experts)
        attributes = (routed @ self.prototypes.T).softmax(-1) @ self.prototypes
        g = self.gate(torch.cat([routed, attributes], -1)).sigmoid()
        pairs = torch.cat([*torch.broadcast_tensors(routed[:, :, None], routed[:, None]), self.delta(geometry)], -1)
        return self.norm(g * attributes + (1 - g) * routed), self.strength(pairs).sigmoid() * self.relation(pairs)


def info_nce(scores):
    """Eq. 9 and 10 on [B, B, candidates]: the own photo's best candidate against each other photo's best two."""
    first, second = scores.float().topk(2).values.unbind(-1)
    own = torch.arange(B, device=scores.device)
    return cross_entropy(torch.cat([first, second.masked_fill(own[:, None] == own, -torch.inf)], 1), own)


def loss(text, vision, tokens, is_padding, *photos):
    """Eq. 12."""
    (sentences, subjects), (anchors, relations) = text(tokens, is_padding), vision(*photos)
    of_anchors = torch.einsum("bd,pkd->bpk", subjects, anchors) / TAU
    of_pairs = torch.einsum("bd,pijd->bpij", sentences, relations) / TAU
    own_anchors, own_pairs = (each.diagonal().movedim(-1, 0).float() for each in (of_anchors, of_pairs))
    by_relations = ((own_pairs.logsumexp(1) + own_pairs.logsumexp(2)) / 2).log_softmax(1)  # Eq. 13
    consistency = -by_relations.gather(1, own_anchors.topk(3).indices).logsumexp(1).mean()  # Eq. 11
    unit = normalize(vision.prototypes)
    diversity = (unit @ unit.T - torch.eye(PROTOTYPES, device=unit.device)).square().sum()  # Eq. 7
    return info_nce(of_anchors) + info_nce(of_pairs.flatten(2)) + diversity + consistency


def random_batch():
    phrases = torch.randint(WORDS, (B, L)), torch.arange(L) > torch.randint(L, (B, 1))
    return *phrases, torch.randn(B, K, ANCHOR_WIDTH), torch.randn(B, K, EXPERT_WIDTH), torch.randn(B, K, K, 8)


def phrases_per_second(device, dtype, steps):
    torch.manual_seed(0)
    model = nn.ModuleList([Text(), Vision()]).to(device)
    optimizer, seconds = torch.optim.Adam(model.parameters(), lr=1e-4), []
    for _ in range(WARM_UP_STEPS + steps):
        batch, started = random_batch(), time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            total = loss(*model, *(each.to(device) for each in batch))
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
        assert total.isfinite()  # which also waits for a GPU
        seconds.append(time.perf_counter() - started)
    return B / median(seconds[WARM_UP_STEPS:])


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--steps", type=int, default=12)
    arguments.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = arguments.parse_args()
    device = torch.device(options.device)
    dtypes = {torch.float32, fastest_dtype(device)}  # emulated, bfloat16 takes minutes and is never the faster
    print(round(max(phrases_per_second(device, dtype, options.steps) for dtype in dtypes), 1))
