"""AdamW with clipped gradients, on torch's fused kernel.

torch's own class imports its compiler, which adds seconds to every fit. Its function does not.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

BETAS, EPSILON = (0.9, 0.98), 1e-8


class ParameterGroup(NamedTuple):
    """Parameters that learn alike."""

    parameters: Sequence[nn.Parameter]
    share_of_rate: float = 1.0
    decays: bool = True


class Moments(NamedTuple):
    """What AdamW remembers of one parameter, under torch's names."""

    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class AdamW:
    """Updates parameters from their gradients. One without a gradient is left as it is."""

    def __init__(self, groups: Sequence[ParameterGroup], weight_decay: float, max_gradient_norm: float) -> None:
        self.groups, self.weight_decay, self.max_gradient_norm = groups, weight_decay, max_gradient_norm
        self.parameters = [each for group in groups for each in group.parameters]
        self.moments: dict[nn.Parameter, Moments] = {}  # A parameter that never has a gradient gets none.

    def gradients(self) -> list[Tensor]:
        return [each.grad for each in self.parameters if each.grad is not None]

    def forget_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        # The kernel divides the gradients by this as it reads them, as it does for torch's GradScaler.
        excess = (nn.utils.get_total_norm(self.gradients()) / self.max_gradient_norm).clamp(min=1)
        for group in self.groups:
            gradients = {each: each.grad for each in group.parameters if each.grad is not None}
            moments = [*map(self._moments_of, gradients)]
            adamw(
                params=[*gradients],
                grads=[*gradients.values()],
                exp_avgs=[each.exp_avg for each in moments],
                exp_avg_sqs=[each.exp_avg_sq for each in moments],
                max_exp_avg_sqs=[],
                state_steps=[each.step for each in moments],
                lr=group.share_of_rate * learning_rate,
                weight_decay=self.weight_decay if group.decays else 0,
                grad_scale=excess,
                beta1=BETAS[0],
                beta2=BETAS[1],
                eps=EPSILON,
                fused=True,
                amsgrad=False,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Tensor]:
        """Name each moment by its parameter's number. These are the tensors themselves, and no copies."""
        return {
            f"{number}.{name}": tensor
            for number, parameter in enumerate(self.parameters)
            if parameter in self.moments
            for name, tensor in self.moments[parameter]._asdict().items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            number, name = key.split(".")
            getattr(self._moments_of(self.parameters[int(number)]), name).copy_(tensor)

    def _moments_of(self, parameter: nn.Parameter) -> Moments:
        if parameter not in self.moments:  # The kernel assumes the parameter's own layout, which zeros_like keeps.
            steps = torch.zeros((), device=parameter.device)
            self.moments[parameter] = Moments(torch.zeros_like(parameter), torch.zeros_like(parameter), steps)
        return self.moments[parameter]
