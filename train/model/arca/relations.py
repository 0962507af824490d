"""The anchor relation encoder, Eq. 8: r_ij = w_ij MLP([ã_i ‖ ã_j ‖ δ_ij]), with w_ij = σ(MLP(the same)).

As printed, it runs two MLPs on each of the K² pairs. But their first layers are sums of a term for i, one for j and one
for δ_ij, so the anchors' terms are computed K times. And the last layer is linear, so it is applied once to a sentence
instead of to every pair: r_ij itself is never needed to score it.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from arca.cache.boxes import iou
from arca.train.model.layers import mlp

GEOMETRY = 8


def pair_geometry(boxes_xyxy: Tensor, photo_sizes: Tensor) -> Tensor:
    """g_ij [P, K, K, 8] = [Δx, Δy, log(w_j / w_i), log(h_j / h_i), IoU, d, cos θ, sin θ].

    Takes [P, K, 4] boxes and [P, 2] widths and heights. Offsets run from i's centre to j's, as fractions of the photo.
    """
    boxes = boxes_xyxy / photo_sizes.repeat(1, 2)[:, None]
    centres, log_sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).log()
    offsets = centres[:, None] - centres[:, :, None]
    distances = torch.hypot(offsets[..., :1], offsets[..., 1:])
    overlaps = iou(boxes[:, :, None], boxes[:, None])[..., None]
    scales = log_sizes[:, None] - log_sizes[:, :, None]
    return torch.cat([offsets, scales, overlaps, distances, offsets / distances.clamp(min=1e-6)], -1)


class Relations(NamedTuple):
    """The relation features r_ij = strength_ij · output(hidden_ij), left in factors."""

    hidden: Tensor  # [P, K, K, D]
    strength: Tensor  # [P, K, K] w_ij
    output: nn.Linear

    def features(self) -> Tensor:
        """Compute r_ij [P, K, K, D] in full."""
        return self.strength[..., None] * self.output(self.hidden)

    def dot(self, sentences: Tensor) -> Tensor:
        """Compute r_ijᵀ s [B, P, K, K] for [B, D] sentences."""
        offsets, pulled_back = sentences @ self.output.bias, sentences @ self.output.weight
        return linear(self.hidden, pulled_back, offsets).movedim(3, 0).contiguous() * self.strength

    def dot_own(self, sentences: Tensor) -> Tensor:
        """Compute r_ijᵀ s [P, B, K, K] for each photo's own [P, B, D] sentences."""
        offsets, pulled_back = sentences @ self.output.bias[:, None], sentences @ self.output.weight
        products = torch.baddbmm(offsets, pulled_back, self.hidden.flatten(1, 2).mT)
        return products.unflatten(2, self.strength.shape[1:]) * self.strength[:, None]

    def take(self, photos: Tensor) -> Relations:
        return Relations(self.hidden[photos], self.strength[photos], self.output)


class PairLayer(nn.Module):
    """The layer ReLU(Linear([ã_i ‖ ã_j ‖ δ_ij])), on all pairs of anchors."""

    def __init__(self, width: int, geometry_width: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width + geometry_width, outputs)

    def forward(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        for_i, for_j, for_delta = self.linear.weight.split([anchors.shape[-1]] * 2 + [deltas.shape[-1]], 1)
        i_terms, j_terms = linear(anchors, for_i, self.linear.bias), linear(anchors, for_j)
        return linear(deltas, for_delta).add_(i_terms[:, :, None]).add_(j_terms[:, None]).relu_()


class RelationEncoder(nn.Module):
    """Describes each ordered pair of a photo's anchors, and weights it by w_ij."""

    def __init__(self, width: int, geometry_width: int = 64, hidden_width: int | None = None) -> None:
        super().__init__()
        hidden_width = hidden_width or width
        self.geometry = mlp(GEOMETRY, geometry_width, geometry_width)
        self.relation_hidden = PairLayer(width, geometry_width, hidden_width)
        self.relation_output = nn.Linear(hidden_width, width)
        self.strength_hidden = PairLayer(width, geometry_width, hidden_width // 4)
        self.strength_output = nn.Linear(hidden_width // 4, 1)

    def forward(self, anchors: Tensor, geometry: Tensor) -> Relations:
        """Compute Eq. 8 from the routed anchors ã [P, K, D] and their `pair_geometry`."""
        deltas = self.geometry(geometry)
        strength = self.strength_output(self.strength_hidden(anchors, deltas)).float().sigmoid()[..., 0]
        return Relations(self.relation_hidden(anchors, deltas), strength, self.relation_output)  # Eq. 8
