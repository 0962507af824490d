"""The LSTM of Eq. 2, with a cheaper backward pass on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence


class Lstm(nn.LSTM):
    """An LSTM on packed tokens that builds each gradient once on a CPU.

    Torch's own builds gradients of full size at every step, for the recurrent weights and the inputs alike.
    """

    def states(self, tokens: Tensor, step_sizes: Tensor) -> Tensor:
        """Compute the states [T, D] of [T, C] packed tokens."""
        if not (tokens.is_cpu and self.training):
            with torch.autocast("cuda", enabled=False):  # keeps cuDNN from float16, in which gradients vanish
                return self(PackedSequence(tokens, step_sizes))[0].data
        input_weights, stored_weights, input_bias, recurrent_bias = self.parameters()
        from_inputs = linear(tokens, input_weights, input_bias + recurrent_bias)
        recurrent_weights = stored_weights.to(from_inputs.dtype)
        states, earlier_states = list[Tensor](), list[Tensor]()
        from_inputs = RecurrentGradient.apply(from_inputs, recurrent_weights, earlier_states)
        h = c = from_inputs.new_zeros(int(step_sizes[0]), self.hidden_size)
        for gates in from_inputs.split(step_sizes.tolist()):
            h, c = h[: len(gates)], c[: len(gates)]  # shorter phrases have ended
            earlier_states.append(h.detach())
            i, f, g, o = (gates.addmm(h, recurrent_weights.detach().T) if states else gates).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            states.append(h := o.sigmoid() * c.tanh())
        return torch.cat(states)


class RecurrentGradient(torch.autograd.Function):
    """Passes the gates on, and gives the recurrent weights their gradient for all steps in one product."""

    @staticmethod
    def forward(context: Any, gates: Tensor, recurrent_weights: Tensor, earlier_states: list[Tensor]) -> Tensor:
        context.earlier_states = earlier_states  # which the steps have yet to fill
        return gates.view_as(gates)

    @staticmethod
    def backward(context: Any, of_gates: Tensor) -> tuple[Tensor, Tensor, None]:
        return of_gates, of_gates.T @ torch.cat(context.earlier_states), None
