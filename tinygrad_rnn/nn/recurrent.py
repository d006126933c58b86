"""`Recurrent`: the one loop that unrolls a cell over a sequence, with PyTorch's shapes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, cast

import numpy as np

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.loops import at_each_step, loop, stacked, step_numbers
from tinygrad_rnn.engine.ops.essentials import concat
from tinygrad_rnn.engine.ops.shapes import stack, swapaxes
from tinygrad_rnn.engine.tensor import Tensor, as_tensor
from tinygrad_rnn.engine.trees import map_leaves, with_leaves
from tinygrad_rnn.nn.cell import Cell
from tinygrad_rnn.nn.cells import GRUCell, LSTMCell, RNNCell
from tinygrad_rnn.nn.init import Seed
from tinygrad_rnn.nn.layers import Dropout
from tinygrad_rnn.nn.module import Module, check_sizes
from tinygrad_rnn.nn.padding import masked, masked_update, real_steps
from tinygrad_rnn.nn.states import State, parts_of


class Recurrent(Module):
    """Any cell as a layer: `Recurrent(MyCell, 3, 4, num_layers=2)`, or `Recurrent(my_cell)`.

    `layer(x, state=None, lengths=None)` returns `output, state`:

        x        (steps, batch, input_size); the batch comes first if `batch_first`, or is left out
        output   like x, with the top layer's h in each direction as its features
        state    h, or a tuple such as (h, c), each (layers × directions, batch, hidden_size)
        lengths  (batch,): the steps after a sequence's length are padding, and count for nothing

    `cells` is ordered like the state: by layer, and within a layer forwards before backwards.
    Other options, such as `dtype` or `forget_bias`, go to the cells.

    >>> layer = nn.Recurrent(nn.GRUCell, 3, 4, bidirectional=True)
    >>> output, h = layer(np.ones((10, 5, 3)))
    >>> output.shape, h.shape
    ((10, 5, 8), (2, 5, 4))
    """

    def __init__(
        self,
        cell: Cell | Callable[..., Cell],
        input_size: int | None = None,
        hidden_size: int | None = None,
        num_layers: int = 1,
        *,
        batch_first: bool = False,
        bidirectional: bool = False,
        dropout: float = 0.0,
        rng: Seed = None,
        **cell_options: Any,
    ) -> None:
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.bidirectional = bidirectional
        if rng is not None:
            rng = np.random.default_rng(rng)  # Given the same seed, every cell would start alike.

        if isinstance(cell, Module):
            if input_size or hidden_size or num_layers != 1 or bidirectional or cell_options:
                raise ValueError(
                    "a cell that is already built makes one layer in one direction. For more, "
                    f"pass its class: Recurrent({type(cell).__name__}, input_size, hidden_size, …)"
                )
            self.cells = [cast(Cell, cell)]  # Its class is checked below.
        else:
            if rng is not None:
                cell_options["rng"] = rng
            self.cells = self._new_cells(cell, input_size, hidden_size, cell_options)
        if not isinstance(self.cells[0], Cell):
            raise TypeError(
                f"Recurrent needs a cell, and {type(self.cells[0]).__name__} is not one. "
                "Pass a subclass of nn.Cell, such as nn.LSTMCell."
            )

        self.input_size = input_size or self.cells[0].input_size
        self.hidden_size = hidden_size or self.cells[0].hidden_size
        self.dropout = Dropout(dropout, rng=rng) if dropout else None
        if dropout and num_layers == 1:
            warnings.warn(
                f"dropout acts between layers, and this {type(self).__name__} has only one. Pass "
                "num_layers=2, or apply nn.Dropout to its output.",
                stacklevel=2,
            )

    def _new_cells(
        self,
        kind: Callable[..., Cell],
        input_size: int | None,
        hidden_size: int | None,
        options: dict[str, Any],
    ) -> list[Cell]:
        check_sizes(
            self, input_size=input_size, hidden_size=hidden_size, num_layers=self.num_layers
        )
        assert hidden_size is not None
        cells = []
        for _ in range(self.num_layers):
            for _ in range(self.directions):
                cells.append(kind(input_size, hidden_size, **options))
            input_size = self.directions * hidden_size  # The next layer reads this one's output.
        return cells

    @property
    def directions(self) -> int:
        """2 if it is bidirectional, and otherwise 1."""
        return 2 if self.bidirectional else 1

    def forward(self, x: Value, state: State = None, lengths: Value = None) -> tuple[Tensor, State]:
        """Run over a whole sequence, and return the output at every step and the final state.

        >>> output, h = nn.RNN(1, 2)(np.ones((3, 1)), lengths=2)
        >>> output.data[2]
        array([0., 0.])
        """
        x = self._checked_input(x)
        has_batch_first = self.batch_first and x.ndim == 3
        if has_batch_first:
            x = swapaxes(x, 0, 1)
        steps, batch_shape = len(x), x.shape[1:-1]
        states = self._first_states(state, batch_shape)

        mask = None
        if lengths is not None:
            mask = real_steps(lengths, steps, batch_shape, type(self).__name__)
            x = masked(mask, x, 0)  # A NaN in the padding would reach the weights' gradients.

        output, final_states = self._run_layers(x, states, mask)

        if mask is not None:
            output = masked(mask, output, 0)
        if has_batch_first:
            output = swapaxes(output, 0, 1)
        return output, _stack_states(final_states)

    def _run_layers(
        self, x: Tensor, states: list[State], mask: Value
    ) -> tuple[Tensor, list[State]]:
        """The top layer's output at each step, and each cell's final state."""
        steps = step_numbers(len(x), states)
        sequence = at_each_step(_as_input, x, steps)

        final_states = []
        for layer in range(self.num_layers):
            by_direction = []
            for direction in range(self.directions):
                k = layer * self.directions + direction
                final_state, outputs = _run_cell(
                    self.cells[k], states[k], sequence, mask, steps, backwards=direction == 1
                )
                by_direction.append(outputs)
                final_states.append(final_state)
            sequence = at_each_step(partial(self._layer_output, layer), by_direction, steps)
        return stacked(sequence), final_states

    def _layer_output(self, layer: int, by_direction: list[Tensor]) -> Tensor:
        """One step's output of a layer, which is the input of the layer above it."""
        output: Tensor = concat(by_direction, axis=-1) if self.bidirectional else by_direction[0]
        is_top_layer = layer == self.num_layers - 1
        if self.dropout and not is_top_layer:
            output = self.dropout(output)
        return output

    def _checked_input(self, x: Value) -> Tensor:
        if isinstance(x, list | tuple) and len({np.shape(sequence)[:1] for sequence in x}) > 1:
            raise ValueError("these sequences differ in length. Pad them alike and pass lengths=.")
        tensor = as_tensor(x, self.cells[0].weights_dtype())
        time_axis = 1 if self.batch_first and tensor.ndim == 3 else 0
        has_steps = tensor.ndim in (2, 3) and tensor.shape[time_axis] > 0
        if not has_steps or (self.input_size and tensor.shape[-1] != self.input_size):
            size = self.input_size or "features"
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(
                f"{type(self).__name__} takes an input of shape ({axes}, {size}) or "
                f"(steps, {size}), with at least one step, but got {tensor.shape}. Put the "
                "features on the last axis; a single feature needs x[..., None]."
            )
        return tensor

    def _first_states(self, state: State, batch_shape: tuple[int, ...]) -> list[State]:
        """The state that each cell starts from."""
        if state is None:
            return [cell.initial_state(batch_shape) for cell in self.cells]
        cell, count = self.cells[0], len(self.cells)
        state = cell.as_state(state, cell.weights_dtype())
        given = [part.shape for part in parts_of(state)]
        if cell.has_plain_state():
            expected = [(count, *batch_shape, cell.hidden_size) for _ in cell.state_names]
        else:
            expected = [(count, *shape[1:]) for shape in given]
        if given != expected:
            raise ValueError(
                f"{type(self).__name__} needs a state ({', '.join(cell.state_names)}) of shape "
                f"{' and '.join(map(str, expected))}, but got {' and '.join(map(str, given))}. Its "
                "first axis counts layers × directions, even with batch_first."
            )
        return [map_leaves(itemgetter(k), state) for k in range(count)]

    def extra_repr(self) -> str:
        shown = []
        if self.hidden_size:
            shown.append(f"{self.input_size}, {self.hidden_size}")
        if self.num_layers > 1:
            shown.append(f"num_layers={self.num_layers}")
        if self.batch_first:
            shown.append("batch_first=True")
        if self.bidirectional:
            shown.append("bidirectional=True")
        return ", ".join(shown)


def _as_input(x: Tensor) -> Tensor:
    return x.named("x")


def _run_cell(
    cell: Cell, state: State, inputs: Value, mask: Value, steps: Sequence[int], *, backwards: bool
) -> tuple[State, Value]:
    """Run one cell over a sequence. Return its last state, and its outputs in the inputs' order."""
    # Going backwards, each sequence begins at its own last real step. A cell that starts its state
    # itself must get None there, which is wherever the step after is not real.
    restarts = backwards and state is None
    if mask is not None:
        if restarts:
            mask = concat([mask[1:], mask[-1:]])
        mask = at_each_step(lambda one_step: one_step, mask, steps)

    def step(state: State, given: tuple[Tensor, Value]) -> tuple[State, Tensor]:
        x, is_real = given
        new_state = cell(x, state)
        if is_real is None or state is None:
            state = new_state
        elif restarts:
            state = new_state = masked_update(is_real, new_state, cell(x, None))
        else:
            state = masked_update(is_real, new_state, state)  # Padding keeps the old state.
        return state, parts_of(new_state)[0]

    return loop(step, state, (inputs, mask), steps, reverse=backwards)


def _stack_states(states: list[State]) -> State:
    """One state in which each part has a new first axis that counts the cells."""
    by_part = zip(*map(parts_of, states), strict=True)
    return with_leaves(states[0], [stack(parts) for parts in by_part])


class BuiltInRecurrent(Recurrent):
    """A layer whose class names its cell. The options are those of `Recurrent`."""

    cell_type: type[Cell]

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, **options: Any
    ) -> None:
        if options.pop("proj_size", 0) or not options.pop("bias", True):
            raise ValueError(
                "the built-in cells have biases and no projection. For bias=False or proj_size, "
                "write the cell and pass it to nn.Recurrent."
            )
        super().__init__(self.cell_type, input_size, hidden_size, num_layers, **options)


class RNN(BuiltInRecurrent):
    """`Recurrent(RNNCell, …)`. It also takes `nonlinearity`.

    >>> output, h = nn.RNN(3, 4)(np.ones((10, 5, 3)))  # 10 steps, a batch of 5, 3 features
    >>> output.shape, h.shape
    ((10, 5, 4), (1, 5, 4))
    """

    cell_type = RNNCell


class LSTM(BuiltInRecurrent):
    """`Recurrent(LSTMCell, …)`, with the state `(h, c)`. It also takes `forget_bias`.

    >>> output, (h, c) = nn.LSTM(3, 4, num_layers=2)(np.ones((10, 5, 3)))
    >>> output.shape, c.shape
    ((10, 5, 4), (2, 5, 4))
    """

    cell_type = LSTMCell


class GRU(BuiltInRecurrent):
    """`Recurrent(GRUCell, …)`. It also takes `reset_after`; PyTorch's form is `True`.

    >>> output, h = nn.GRU(3, 4, batch_first=True)(np.ones((5, 10, 3)))
    >>> output.shape, h.shape
    ((5, 10, 4), (1, 5, 4))
    """

    cell_type = GRUCell
