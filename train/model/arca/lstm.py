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
        gates, transposed = of_words.index_select(0, words), weights.T.contiguous()
        states, cells = (gates.new_empty(len(gates), weights.shape[1]) for _ in range(2))
        columns = (each.split(step_sizes) for each in (gates, *gates.chunk(4, 1), states, cells))
        earlier = _earlier(states, step_sizes), _earlier(cells, step_sizes)
        for number, (step, i, f, g, o, h, c, last_h, last_c) in enumerate(zip(*columns, *earlier, strict=True)):
            if number:
                step.addmm_(last_h, transposed)
            candidate = g.tanh()
            step.sigmoid_()  # One pass over whole rows is faster than three over their parts.
            torch.addcmul(f * last_c, i, g.copy_(candidate), out=c)
            torch.mul(o, c.tanh(), out=h)
        context.save_for_backward(gates, cells, *map(torch.cat, earlier), words, weights)
        context.step_sizes, context.word_count = step_sizes, len(of_words)
        return states

    @staticmethod
    def backward(context: Any, of_states: Tensor) -> tuple[Tensor, None, Tensor, None]:
        gates, cells, earlier_states, earlier_cells, words, weights = context.saved_tensors
        (i, f, g, o), squashed = gates.chunk(4, 1), cells.tanh()
        through_sigmoid, through_tanh = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
        # These are the derivatives of the cell by i, f and g, and of the state by o. The steps scale them in place.
        of_gates = torch.empty_like(gates).unflatten(1, (4, -1))
        through_sigmoid(g, i, grad_input=of_gates[:, 0])
        through_sigmoid(earlier_cells, f, grad_input=of_gates[:, 1])
        through_tanh(i, g, grad_input=of_gates[:, 2])
        through_sigmoid(squashed, o, grad_input=of_gates[:, 3])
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
        after_first = slice(context.step_sizes[0], None)
        return of_words, None, of_gates[after_first].T @ earlier_states[after_first], None


def _earlier(column: Tensor, step_sizes: list[int]) -> list[Tensor]:
    """Give each step a view of a packed [T, D] column at the tokens before its own. The first step gets zeros."""
    steps = column.split(step_sizes)
    return [torch.zeros_like(steps[0]), *(step[:size] for step, size in zip(steps, step_sizes[1:], strict=False))]
