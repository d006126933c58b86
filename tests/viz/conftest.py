"""Small runs to look at, among them two cells that the package has never heard of."""

from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_rnn as tg
from tinygrad_rnn import nn


class Peephole(nn.LSTMCell):
    def __init__(self, input_size, hidden_size, rng=None):
        super().__init__(input_size, hidden_size, rng=rng)
        self.p_f, self.p_i, self.p_o = map(tg.Parameter, self.rng.normal(size=(3, hidden_size)))

    def forward(self, x, state):
        h, c = state
        z = tg.concat([h, x])
        f = tg.sigmoid(self.W_f @ z + self.p_f * c + self.b_f).named("f")
        i = tg.sigmoid(self.W_i @ z + self.p_i * c + self.b_i).named("i")
        c = (f * c + i * tg.tanh(self.W_g @ z + self.b_g).named("g")).named("c")
        o = tg.sigmoid(self.W_o @ z + self.p_o * c + self.b_o).named("o")
        return (o * tg.tanh(c)).named("h"), c


class MinimalGated(nn.Cell):
    def __init__(self, input_size, hidden_size, rng=None):
        super().__init__(input_size, hidden_size, rng=rng)
        (self.W_f, self.b_f), (self.W_n, self.b_n) = self.new_gate(), self.new_gate()

    def forward(self, x, h):
        f = tg.sigmoid(self.W_f @ tg.concat([h, x]) + self.b_f).named("f")
        n = tg.tanh(self.W_n @ tg.concat([f * h, x]) + self.b_n).named("n")
        return ((1 - f) * h + f * n).named("h")


CELLS = {
    "rnn": nn.RNNCell,
    "lstm": nn.LSTMCell,
    "gru": nn.GRUCell,
    "peephole": Peephole,
    "minimal": MinimalGated,
}


@pytest.fixture
def unroll():
    def run(cell="lstm", steps=3, *, state=None, backward=True, every_step=False):
        rng = np.random.default_rng(0)
        cell = CELLS[cell](3, 4, rng=rng) if isinstance(cell, str) else cell
        V, states = tg.Parameter(rng.normal(size=(2, 4)), name="V"), []
        for x in rng.normal(size=(steps, 3)):
            state = cell(x, state)
            states.append(state if isinstance(state, tuple) else (state,))
        read = states if every_step else states[-1:]
        loss, *more = (tg.cross_entropy(V @ parts[0], 0) for parts in read)
        loss = sum(more, loss)
        if backward:
            loss.backward()
        by_name = dict(zip(cell.state_names, zip(*states, strict=True), strict=True))
        return SimpleNamespace(cell=cell, V=V, loss=loss, states=by_name, last=state)

    return run


@pytest.fixture
def linear_run():
    """h ← w·h + 1 from 0, as a bare loop."""

    def run(w, steps):
        w, h = tg.Parameter(w, name="w"), 0
        for t in range(1, steps + 1):
            with tg.step(t):
                h = (w * h + 1).named("h")
        return w, h

    return run


@pytest.fixture
def odd_names():
    return ["h:0", "a\\", '<x> & "y"', "brána", "вентиль", r"\N &amp; $x_$", "</script><b>"]


@pytest.fixture
def oddly_named(odd_names):
    """A loss whose steps have a gate, and a weight, under each of those names."""
    weights, h = [tg.Parameter(0.5, name=name) for name in odd_names], tg.Tensor(1.0)
    for t in (1, 2):
        with tg.step(t):
            for weight in weights:
                h = tg.sigmoid(weight * h).named(weight.name)
    h.backward()
    return h
