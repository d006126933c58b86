"""Eager, NumPy replay and Numba replay compute the same things."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim
from tinygrad_rnn.engine.graph import value_of
from tinygrad_rnn.engine.trees import leaves
from tinygrad_rnn.testing import catalogue, strategies


def assert_same(actual, expected, tolerance=1e-9):
    actual, expected = leaves(actual), [np.asarray(value_of(x)) for x in leaves(expected)]
    for a, e in zip(map(np.asarray, actual), expected, strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        scale = np.abs(e[np.isfinite(e)].astype(float)).max(initial=1)
        assert_allclose(a, e, rtol=tolerance, atol=tolerance * scale)


def with_gradients(f):
    def both(*inputs):
        outputs, pull_back = tg.vjp(lambda *xs: tuple(leaves(f(*xs))), *inputs)
        return outputs, pull_back(tuple(tg.cos(y) for y in outputs))

    return both


@given(strategies.programs(max_lines=12), st.integers(0, 2**32))
def test_drawn_programs(jit, program, seed):
    f = with_gradients(program.f)
    fast = jit(f)
    rng = np.random.default_rng(seed)
    for inputs in (program.inputs, [np.asarray(rng.normal(size=x.shape)) for x in program.inputs]):
        assert_same(fast(*inputs), f(*inputs))


@pytest.mark.parametrize("name", sorted(set(catalogue.OPS) - {"random_like"}))
@settings(max_examples=settings().max_examples // 8)
@given(data=st.data())
def test_every_op(jit, name, data):
    case = data.draw(catalogue.OPS[name])
    varying = [x for x in case.inputs if getattr(x, "requires_grad", False)]

    def f(*given):
        rest = iter(given)
        return case.f(*[next(rest) if any(x is v for v in varying) else x for x in case.inputs])

    arrays = [np.array(x.data) for x in varying]
    with np.errstate(all="ignore"):  # a case may sit on a pole; the infinities must agree too
        digits = 1e-6 if name == "astype" else 1e-9  # its cases pass through float32
        assert_same(jit(with_gradients(f))(*arrays), with_gradients(f)(*arrays), digits)


class FourGatesInOne(nn.Cell):
    state_names = ("h", "c")

    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)
        self.gates = nn.Linear(input_size + hidden_size, 4 * hidden_size, **options)

    def forward(self, x, state):
        f, i, o, g = tg.split(self.gates(tg.concat([state[0], x], axis=-1)), 4, axis=-1)
        c = tg.sigmoid(f) * state[1] + tg.sigmoid(i) * tg.tanh(g)
        return tg.sigmoid(o) * tg.tanh(c), c


def last_step_trainer(kind, dtype):
    cell, head = kind(3, 19, rng=0, dtype=dtype), nn.Linear(19, 2, rng=1, dtype=dtype)
    optimizer = optim.SGD(cell.parameters() + head.parameters(), 0.05, momentum=0.5)

    def update(xs, target):
        optimizer.zero_grad()
        state = None
        for x in xs:
            state = cell(x, state)
        loss = tg.cross_entropy(head(leaves(state)[0]), target)
        loss.backward()
        norm = optim.clip_grad_norm(optimizer.params, 0.5)
        optimizer.step()
        return loss, norm

    return update, optimizer


def everything(optimizer):
    return [[p.data, p.grad] for p in optimizer.params], optimizer.state_dict()


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.LSTMCell, nn.GRUCell, FourGatesInOne])
@pytest.mark.parametrize(
    ("batch", "dtype", "tolerance"), [((), np.float64, 1e-10), ((6,), np.float32, 1e-4)]
)
def test_a_hundred_updates(jit, kind, batch, dtype, tolerance):
    (slow, expected), (fast, actual) = (last_step_trainer(kind, dtype) for _ in range(2))
    fast, rng = jit(fast), np.random.default_rng(2)
    for _ in range(100):
        xs, target = rng.normal(size=(9, *batch, 3)), np.asarray(rng.integers(2, size=batch))
        assert_same(fast(xs, target), slow(xs, target), tolerance)
    assert_same(everything(actual), everything(expected), tolerance)
    assert len(fast.recordings) == 1


def tagger(layer, options):
    embed, head = nn.Embedding(7, 3, rng=0), nn.Linear(10, 7, rng=1)
    rnn = layer(3, 5, 2, batch_first=True, bidirectional=True, dropout=0.3, rng=2, **options)
    norm = nn.LayerNorm(10)
    optimizer = optim.Adam([p for m in (embed, rnn, norm, head) for p in m.parameters()], 0.01)

    def update(tokens, lengths, targets):
        optimizer.zero_grad()
        output, state = rnn(embed(tokens), lengths=lengths)
        loss = tg.cross_entropy(head(norm(output)), targets, ignore_index=-1)
        loss.backward()
        optimizer.step()
        return {"loss": loss, "state": nn.detach(state), "best": head(output).argmax(axis=-1)}

    return update, optimizer


@pytest.mark.parametrize(
    ("layer", "options"),
    [(nn.RNN, {"nonlinearity": "relu"}), (nn.LSTM, {}), (nn.GRU, {"reset_after": True})],
)
def test_stacked_layers_with_padding_dropout_and_adam(jit, layer, options):
    (slow, expected), (fast, actual) = tagger(layer, options), tagger(layer, options)
    fast, rng = jit(fast), np.random.default_rng(3)
    for _ in range(4):
        batch = rng.integers(7, size=(3, 4)), rng.integers(1, 5, 3), rng.integers(-1, 7, (3, 4))
        assert_same(fast(*batch), slow(*batch))
    assert_same(everything(actual), everything(expected), 1e-7)


def test_large_products(jit):
    rng = np.random.default_rng(0)
    f = with_gradients(lambda x, W, V: tg.tanh(x @ W) @ V.T)
    inputs = [rng.normal(size=shape) / 10 for shape in [(150, 170), (170, 190), (160, 190)]]
    assert_same(jit(f)(*inputs), f(*inputs))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int32, np.int64, np.float32])
def test_every_dtype_promotes_as_in_numpy(jit, dtype):
    def f(a, x):
        joined = tg.concat([a, a], axis=0)
        return a + a, a * x, a > 1, a == a[::-1], joined.sum(), a.astype(float), (a * x).astype(int)

    a, x = np.array([0, 1, 3, 100]).astype(dtype), np.array([0.5, 1, 2, 3], np.float32)
    assert_same(jit(f)(a, x), f(tg.Tensor(a), tg.Tensor(x)), 1e-7)


def test_whole_numbers_too_large_for_a_float_stay_exact(jit):
    a = np.array([2**60, 2**60 + 1])
    following, equal = jit(lambda a: (a + 1, a == a[::-1]))(a)
    assert (following.tolist(), equal.tolist()) == ([2**60 + 1, 2**60 + 2], [False, False])


def test_a_long_float32_sum_keeps_its_digits(jit):
    assert_allclose(jit(tg.sum)(np.full(1_000_000, 0.1, np.float32)), 1e5, rtol=1e-6)
