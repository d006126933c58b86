"""Run a cell over a sequence, and find out by trying it which shapes of input it takes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tinygrad_rnn import nn
from tinygrad_rnn.engine.graph import Array, Value
from tinygrad_rnn.engine.loops import scan
from tinygrad_rnn.engine.modes import no_grad
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.nn.states import State, parts_of


def unroll(cell: nn.Cell, inputs: Iterable[Value], state: Value = None) -> list[list[Tensor]]:
    """The state after each step, as a list of its parts with the output first."""
    states = []
    for x in inputs:
        state = cell(x, state)
        states.append([part for part in parts_of(state) if isinstance(part, Tensor)])
    return states


def run(cell: nn.Cell, inputs: Value, state: State = None) -> tuple[State, Value]:
    """The last state, and the output at every step. Under `tg.jit` it is recorded as one loop."""

    def step(state: State, x: Value) -> tuple[State, Tensor]:
        state = cell(x, state)
        return state, parts_of(state)[0]

    if state is None:
        state = cell.initial_state(inputs.shape[1:-1])
    return scan(step, state, inputs)


@dataclass(frozen=True)
class CellShapes:
    takes_one: bool  # It runs on inputs of shape (features,).
    takes_batch: bool  # It runs on (batch, features), and keeps the sequences apart.
    output_size: int  # This counts the numbers in one sequence's output.


def find_shapes(cell: nn.Cell, input_size: int) -> CellShapes:
    """Run two steps of three sequences, one by one and then together, and compare the outputs.

    A cell that is written `W @ h` takes no batch, and one that reads `x.shape[1]` needs one.
    """
    inputs = np.random.default_rng(0).normal(size=(2, 3, input_size))  # (steps, batch, features)
    try:
        alone = [_last_output(cell, inputs[:, i]) for i in range(3)]
        takes_one = True
    except Exception as error:
        try:
            alone = [_last_output(cell, inputs[:, i : i + 1])[0] for i in range(3)]
        except Exception:
            raise error from None  # The cell is at fault, whatever the shape.
        takes_one = False
    try:
        together = _last_output(cell, inputs)
    except Exception:
        return CellShapes(takes_one, False, alone[0].size)
    agree = together.shape == np.shape(alone) and np.allclose(together, alone, 1e-4, 1e-6)
    return CellShapes(takes_one, agree, alone[0].size)


def _last_output(cell: nn.Cell, inputs: Array) -> Array:
    with no_grad(), np.errstate(all="ignore"):
        return unroll(cell, inputs)[-1][0].value
