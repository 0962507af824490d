"""The LSTM of Eq. 2, with a cheaper training pass on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear
from torch.nn.utils.rnn import PackedSequence


class Lstm(nn.LSTM):
    """An LSTM on packed tokens. A word's input gates are computed once, however often it is said."""

    def states(self, vectors: Tensor, words: Tensor, step_sizes: Tensor) -> Tensor:
        """Compute the states [T, D] of packed tokens, which are these [T] rows of `vectors`."""
        if not (vectors.is_cpu and self.training):
            with torch.autocast("cuda", enabled=False):  # keeps cuDNN from float16, in which gradients vanish
                return self(PackedSequence(embedding(words, vectors), step_sizes))[0].data
        input_weights, recurrent_weights, input_bias, recurrent_bias = self.parameters()
        of_words = linear(vectors, input_weights, input_bias + recurrent_bias)
        return Recurrence.apply(of_words, words, recurrent_weights.to(of_words.dtype), step_sizes.tolist())


class Recurrence(torch.autograd.Function):
    """The steps of an LSTM, with their gradients written out.

    Autograd would build gradients of full size at every step. Here a step does only what depends on its neighbour,
    and all else is done once, for all tokens.
    """

    @staticmethod
    def forward(context: Any, of_words: Tensor, words: Tensor, weights: Tensor, step_sizes: list[int]) -> Tensor:
        gates = of_words.index_select(0, words)
        states, cells, earlier_states, earlier_cells = gates.new_zeros(4, len(gates), weights.shape[1])
        h = c = states[:0]
        columns = gates, states, cells, earlier_states, earlier_cells
        for step, state, cell, last_state, last_cell in zip(*(each.split(step_sizes) for each in columns), strict=True):
            if len(h):  # shorter phrases have ended
                step.addmm_(last_state.copy_(h[: len(step)]), weights.T)
                last_cell.copy_(c[: len(step)])
            i, f, g, o = step.chunk(4, 1)
            c = torch.addcmul(f.sigmoid_() * last_cell, i.sigmoid_(), g.tanh_(), out=cell)
            h = torch.mul(o.sigmoid_(), c.tanh(), out=state)
        context.save_for_backward(gates, cells, earlier_states, earlier_cells, words, weights)
        context.step_sizes, context.word_count = step_sizes, len(of_words)
        return states.clone()

    @staticmethod
    def backward(context: Any, of_states: Tensor) -> tuple[Tensor, None, Tensor, None]:
        gates, cells, earlier_states, earlier_cells, words, weights = context.saved_tensors
        (i, f, g, o), squashed = gates.chunk(4, 1), cells.tanh()
        through_sigmoid, through_tanh = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
        # These are the derivatives of the cell by i, f and g, and of the state by o. The steps scale them in place.
        slopes = through_sigmoid(g, i), through_sigmoid(earlier_cells, f), through_tanh(i, g)
        of_gates = torch.stack([*slopes, through_sigmoid(squashed, o)], 1)
        columns = of_gates, of_states.clone(), through_tanh(o, squashed), f
        later_gates, later_cell = gates[:0], cells[:0]
        steps = list(zip(*(each.split(context.step_sizes) for each in columns), strict=True))
        for of_step, of_state, of_cell, forget in reversed(steps):
            of_state[: len(later_gates)].addmm_(later_gates, weights)
            of_cell.mul_(of_state)[: len(later_cell)].add_(later_cell)
            of_step[:, :3].mul_(of_cell[:, None])
            of_step[:, 3].mul_(of_state)
            later_gates, later_cell = of_step.flatten(1), of_cell.mul_(forget)
        of_gates = of_gates.flatten(1)
        of_words = torch.zeros(context.word_count, of_gates.shape[1]).index_add_(0, words, of_gates.float())
        return of_words, None, of_gates.T @ earlier_states, None
