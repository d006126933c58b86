"""Models that a reader expects to write, each checked against finite differences."""

import numpy as np
import pytest

import tinygrad_rnn as tg
from tinygrad_rnn import nn


def check_every_parameter(model, loss_of):
    """The slope along a random direction is wrong if any one entry of the gradient is."""
    rng = np.random.default_rng(0)
    loss_of().backward()
    for name, parameter in model.named_parameters():
        start, direction = parameter.data.copy(), rng.normal(size=parameter.shape)
        losses = []
        for distance in (1e-6, -1e-6, 0):
            parameter.data = start + distance * direction
            with tg.no_grad():
                losses.append(loss_of().item() if distance else None)
        slope = (losses[0] - losses[1]) / 2e-6
        assert slope, name
        assert np.sum(parameter.grad * direction) == pytest.approx(slope, rel=1e-5, abs=1e-9), name


class OneMatrixCell(nn.Cell):
    state_names = ("h", "c")

    def __init__(self, input_size, hidden_size, rng):
        super().__init__(input_size, hidden_size)
        self.gates = nn.Linear(hidden_size + input_size, 4 * hidden_size, rng=rng)

    def forward(self, x, state):
        f, i, o, g = tg.split(self.gates(tg.concat([state[0], x], axis=-1)), 4, axis=-1)
        c = tg.sigmoid(f) * state[1] + tg.sigmoid(i) * tg.tanh(g)
        return tg.sigmoid(o) * tg.tanh(c), c


def test_four_gates_in_one_matrix():
    layer = nn.Recurrent(OneMatrixCell, 3, 4, 2, bidirectional=True, rng=0)
    x = np.random.default_rng(1).normal(size=(5, 2, 3))
    check_every_parameter(layer, lambda: (layer(x, lengths=[5, 3])[0] ** 2).sum())


def test_two_layer_regressor():
    rng, model = np.random.default_rng(1), nn.Module()
    model.lstm, model.head = (
        nn.LSTM(10, 32, 2, batch_first=True, rng=rng),
        nn.Linear(32, 1, rng=rng),
    )
    x, y = rng.normal(size=(16, 20, 10)), rng.normal(size=(16, 1))

    def loss():
        _, (h_n, _) = model.lstm(x)
        return tg.mse_loss(model.head(h_n[-1]), y)  # which insists on the shape (16, 1)

    check_every_parameter(model, loss)


def test_sentiment_classifier():
    model = nn.Sequential(
        nn.Embedding(7, 3, rng=1),
        nn.LSTM(3, 4, batch_first=True, rng=2),
        lambda result: result[0].mean(axis=1),
        nn.LayerNorm(4),
        nn.Linear(4, 2, rng=3),
    )
    check_every_parameter(model, lambda: tg.cross_entropy(model([[1, 1, 6], [0, 3, 1]]), [0, 1]))


def test_encoder_hands_its_state_to_a_decoder():
    rng, model = np.random.default_rng(1), nn.Module()
    model.encoder, model.decoder = nn.LSTM(3, 4, 2, rng=rng), nn.LSTM(2, 4, 2, rng=rng)
    source, written = rng.normal(size=(5, 2, 3)), rng.normal(size=(3, 2, 2))

    def loss():
        _, state = model.encoder(source, lengths=[5, 2])
        return tg.cross_entropy(model.decoder(written, state)[0], [[0, 1], [2, 3], [3, 0]])

    check_every_parameter(model, loss)
