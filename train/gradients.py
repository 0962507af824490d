"""Training on several ranks with the gradients that one process would have."""

from collections.abc import Sequence

import torch
from torch import Tensor

from arca.extract.runtime.ranks import Ranks


def gather(ranks: Ranks, own: Tensor, total: int) -> Tensor:
    """Join the whole batch from each rank's `Ranks.share` of it.

    Every rank then computes the same loss, and passes gradients to its own rows only. Those are multiplied by the
    number of ranks, so that `average` gives the gradients of a single process.
    """
    if ranks.count == 1:
        return own
    fixed = own.detach().contiguous()
    parts = [torch.empty_like(fixed) for _ in range(ranks.count)]
    ranks.communicate(lambda group: group.all_gather(parts, fixed))
    parts[ranks.rank] = fixed + ranks.count * (own - fixed)
    return torch.cat(parts)[:total]


def average(ranks: Ranks, gradients: Sequence[Tensor]) -> None:
    """Replace each gradient by its mean over the ranks."""
    if ranks.count > 1:
        flat = torch.cat([each.flatten() for each in gradients]) / ranks.count
        ranks.communicate(lambda group: group.all_reduce(flat))
        for gradient, mean in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))
