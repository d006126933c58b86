"""Three recent cells, with a line for each equation. None of them needs backward code.

    SLSTM          Beck et al. (2024), "xLSTM: Extended Long Short-Term Memory", arXiv:2405.04517
    MinGRU         Feng et al. (2024), "Were RNNs All We Needed?", arXiv:2410.01201
    SelectiveSSM   Gu and Dao (2023), "Mamba: Linear-Time Sequence Modeling with Selective State
                   Spaces", arXiv:2312.00752

Each is the recurrence alone, without the block of norms and convolutions that its paper puts
around it. The commands take them, and docs/lessons.md compares them with the classic cells:

    tinygrad-rnn draw --cell examples/modern_cells.py:SLSTM
    tinygrad-rnn decay --cell gru --cell examples/modern_cells.py:MinGRU
    tinygrad-rnn memory --cell examples/modern_cells.py:SelectiveSSM
"""

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn
from tinygrad_rnn.testing import gradcheck


class SLSTM(nn.Cell):
    """An LSTM whose input gate is an exponential, so one input can outweigh all earlier ones.

    `c` is a weighted sum of the candidates `z`, and `n` is the sum of the weights, so c / n is
    their weighted mean. The stabiliser `m` is the logarithm of the largest weight. Dividing both
    sums by exp(m) keeps them from overflowing, and changes neither `h` nor a parameter's gradient.
    """

    state_names = ("h", "c", "n", "m")

    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)
        self.W_f, self.b_f = self.new_gate(bias=1.0)
        self.W_i, self.b_i = self.new_gate()
        self.W_o, self.b_o = self.new_gate()
        self.W_z, self.b_z = self.new_gate()

    def initial_state(self, batch_shape=()):
        h, c, n, m = super().initial_state(batch_shape)
        # No input has any weight yet, and log 0 = −∞.
        return h, c, n, tg.Tensor(np.full(m.shape, -np.inf, m.dtype), name="m")

    def forward(self, x, state):
        h, c, n, m = state
        hx = tg.concat([h, x], axis=-1)
        log_f = tg.log_sigmoid(tg.linear(hx, self.W_f, self.b_f)).named("log_f")
        log_i = tg.linear(hx, self.W_i, self.b_i).named("log_i")
        log_kept = (log_f + m).named("log_kept")  # the largest earlier weight, after forgetting
        m = tg.maximum(log_kept, log_i).named("m")  # stabiliser
        f = tg.exp(log_kept - m).named("f")  # forget gate
        i = tg.exp(log_i - m).named("i")  # input gate
        o = tg.sigmoid(tg.linear(hx, self.W_o, self.b_o)).named("o")  # output gate
        z = tg.tanh(tg.linear(hx, self.W_z, self.b_z)).named("z")  # candidate
        c = (f * c + i * z).named("c")
        n = (f * n + i).named("n")  # normaliser
        h = (o * c / n).named("h")
        return h, c, n, m


class MinGRU(nn.Cell):
    """A GRU whose gate and candidate read only x. A step back multiplies the gradient by 1 − z."""

    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)
        self.W_z = tg.Parameter(nn.init.glorot(hidden_size, input_size, self.rng), dtype=self.dtype)
        self.W_n = tg.Parameter(nn.init.glorot(hidden_size, input_size, self.rng), dtype=self.dtype)
        self.b_z = tg.Parameter(np.zeros(hidden_size), dtype=self.dtype)
        self.b_n = tg.Parameter(np.zeros(hidden_size), dtype=self.dtype)

    def forward(self, x, h):
        z = tg.sigmoid(tg.linear(x, self.W_z, self.b_z)).named("z")  # update gate
        n = tg.linear(x, self.W_n, self.b_n).named("n")  # candidate
        return ((1 - z) * h + z * n).named("h")


class SelectiveSSM(nn.Cell):
    """The linear system dh/dt = A h + B u, y = C h + D u, advanced by a time step Δ.

    It is selective because the input chooses Δ, B and C. A small Δ keeps the state and ignores the
    input, and a large one replaces the state. Each channel of `u` has `state_size` numbers of `h`
    to itself. The input enters as Δ B u, as in the authors' code. That is the paper's zero-order
    hold, to first order in Δ.
    """

    state_names = ("y", "h")  # The output comes first. The next step reads only h.

    def __init__(self, input_size, hidden_size, *, state_size=4, **options):
        super().__init__(input_size, hidden_size, **options)

        def weights(rows, columns):
            return tg.Parameter(nn.init.glorot(rows, columns, self.rng), dtype=self.dtype)

        self.W_u = weights(hidden_size, input_size)
        self.W_delta = weights(hidden_size, hidden_size)
        self.W_B = weights(state_size, hidden_size)
        self.W_C = weights(state_size, hidden_size)
        # These are the authors' starting values: Δ from 0.001 to 0.1, A = −1, −2, …, and D = 1.
        delta = 10 ** self.rng.uniform(-3, -1, hidden_size)
        rates = np.tile(np.arange(1, state_size + 1), (hidden_size, 1))
        self.b_delta = tg.Parameter(np.log(np.expm1(delta)), dtype=self.dtype)  # undoes softplus
        self.log_rates = tg.Parameter(np.log(rates), dtype=self.dtype)
        self.D = tg.Parameter(np.ones(hidden_size), dtype=self.dtype)

    def initial_state(self, batch_shape=()):
        y, _ = super().initial_state(batch_shape)
        return y, tg.Tensor(np.zeros(batch_shape + self.log_rates.shape, y.dtype), name="h")

    def forward(self, x, state):
        _, h = state
        u = tg.linear(x, self.W_u).named("u")  # a number for each channel
        delta = tg.softplus(tg.linear(u, self.W_delta, self.b_delta)).named("Δ")
        A = (-tg.exp(self.log_rates)).named("A")  # It stays negative, so the state fades.
        B = tg.linear(u, self.W_B).named("B")
        C = tg.linear(u, self.W_C).named("C")
        f = tg.exp(tg.einsum("...d,dn->...dn", delta, A)).named("f")  # forget gate, the paper's Ā
        h = (f * h + tg.einsum("...d,...n->...dn", delta * u, B)).named("h")
        y = (tg.einsum("...dn,...n->...d", h, C) + self.D * u).named("y")
        return y, h


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(size=(20, 3))
    for cell_class in (SLSTM, MinGRU, SelectiveSSM):
        layer = nn.Recurrent(cell_class, 3, 8, rng=0)
        gradcheck(layer, x[:3])
        outputs, _ = layer(x)
        share = tg.timeline(outputs[-1].sum())["h"].decay[0]
        print(f"{cell_class.__name__}: its gradients agree with finite differences.")
        print(f"  Along h, {share:.1e} of the signal gets from step 20 back to step 1.")
