"""Your own cell: an LSTM with all four gates in one matrix. You write only the forward step.

The commands take it too: tinygrad-rnn decay --cell examples/your_own_cell.py:OneMatrixLSTM
"""

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.testing import gradcheck


class OneMatrixLSTM(nn.Cell):
    state_names = ("h", "c")  # the output comes first

    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)  # sets self.rng and self.dtype
        weights = nn.init.glorot(4 * hidden_size, hidden_size + input_size, self.rng)
        self.W = tg.Parameter(weights, dtype=self.dtype)
        self.b = tg.Parameter(np.repeat([1, 0, 0, 0], hidden_size), dtype=self.dtype)

    def forward(self, x, state):
        h, c = state
        a = tg.linear(tg.concat([h, x], axis=-1), self.W, self.b).named("a")
        f, i, o, g = tg.split(a, 4, axis=-1)
        c = tg.sigmoid(f).named("f") * c + tg.sigmoid(i).named("i") * tg.tanh(g).named("g")
        h = tg.sigmoid(o).named("o") * tg.tanh(c)
        return h.named("h"), c.named("c")  # names show up in pictures and timelines


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(size=(20, 3))

    deep = nn.Recurrent(OneMatrixLSTM, 3, 4, num_layers=2, bidirectional=True, rng=0)
    print(deep)
    gradcheck(lambda x: deep(x)[0], x[:3])
    print("Its gradients agree with finite differences.")

    cell, state = OneMatrixLSTM(3, 8, rng=0), None
    for x_t in x:
        state = cell(x_t, state)
    loss = state[0].sum()
    loss.backward()
    decay = tg.timeline(loss)["c"].decay
    print(f"Along c, {decay[0]:.2%} of the signal gets from step 20 back to step 1.")

    tg.draw(loss, "your_own_cell.svg", steps=[19, 20])
    print("Drew your_own_cell.svg")
