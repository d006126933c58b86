"""The networks that the lessons compare: a cell that reads a sequence, and a linear head."""

import numpy as np

from tinygrad_rnn import nn
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.essentials import cross_entropy
from tinygrad_rnn.engine.ops.losses import mse_loss
from tinygrad_rnn.engine.ops.shapes import stack
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.lessons.unrolling import find_shapes, run, unroll
from tinygrad_rnn.lessons.variants import CellMaker
from tinygrad_rnn.nn.states import parts_of


class Network(nn.Module):
    """Reads inputs (steps, features) or (steps, batch, features), and answers at their end."""

    def __init__(
        self, cell: nn.Cell, input_size: int, outputs: int, rng: np.random.Generator
    ) -> None:
        self.shapes = find_shapes(cell.eval(), input_size)  # Dropout would make the trials differ.
        self.cell = cell.train()
        size = self.shapes.output_size
        self.head = nn.Linear(size, outputs, rng=rng)
        self.head.weight.data = rng.normal(0, size**-0.5, (outputs, size))

    def forward(self, inputs: Value) -> Value:
        batch_shape = inputs.shape[1:-1]
        if batch_shape and not self.shapes.takes_batch:
            return stack([self._read(inputs[:, i]) for i in range(batch_shape[0])])
        return self._read(inputs)

    def _read(self, inputs: Value) -> Value:
        state, _ = run(self.cell, self._as_cell_takes(inputs))
        return self.answer(parts_of(state)[0], inputs.shape[1:-1])

    def states(self, inputs: Value) -> list[list[Tensor]]:
        """The parts of the state after each step."""
        return unroll(self.cell, self._as_cell_takes(inputs))

    def _as_cell_takes(self, inputs: Value) -> Value:
        if inputs.ndim == 2 and not self.shapes.takes_one:
            return inputs[:, None]
        return inputs

    def answer(self, output: Tensor, batch_shape: tuple[int, ...]) -> Value:
        """The head on the cell's output, which is flattened if it is a matrix."""
        flat_shape = (*batch_shape, self.shapes.output_size)
        if output.shape != flat_shape:
            output = output.reshape(flat_shape)
        return self.head(output)


class Classifier(Network):
    """Chooses between two answers."""

    def __init__(
        self, make_cell: CellMaker, input_size: int, hidden: int, rng: np.random.Generator
    ) -> None:
        super().__init__(make_cell(input_size, hidden, rng=rng), input_size, 2, rng)

    def loss(self, inputs: Value, answer: Value) -> tuple[Tensor]:
        return (cross_entropy(self(inputs), answer),)


class Forecaster(Network):
    """Reads windows (batch, steps) of a series, and predicts the value after each."""

    def __init__(self, make_cell: CellMaker, hidden: int, rng: np.random.Generator) -> None:
        super().__init__(make_cell(1, hidden, rng=rng), 1, 1, rng)

    def forward(self, windows: Value) -> Value:
        return super().forward(windows.T[..., None])[:, 0]

    def loss(self, windows: Value, targets: Value) -> tuple[Tensor]:
        return (mse_loss(self(windows), targets) / 2,)
