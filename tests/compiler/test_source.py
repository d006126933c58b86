"""The printed program reads like handwork, and runs with NumPy alone."""

import ast
import collections

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim
from tinygrad_rnn.testing import strategies


def load(text):
    """The program's first function, and its globals."""
    assert "tinygrad_rnn" not in text
    namespace = {}
    exec(text, namespace)
    first = next(node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    return namespace[first.name], namespace


def rnn_loss(W, U, b, xs, V, target):
    h = np.zeros(2)
    for t, x in enumerate(xs, 1):
        with tg.step(t):
            h = tg.tanh(W @ h + U @ x + b).named("h")
    return tg.cross_entropy(V @ h, target)


def test_the_gradient_of_an_rnn_is_backpropagation_through_time():
    W, U, b = [[0.5, -0.3], [0.2, 0.4]], [[0.8], [-0.5]], [0, 0.1]
    arguments = W, U, b, [[1.0], [0.0]], [[1.0, -1.0], [-1.0, 1.0]], 0
    text = tg.source(tg.grad(rnn_loss), *arguments)
    assert "h2 = np.tanh(W @ h1 + U @ xs[1] + b)" in text
    assert (
        """
    # backward, step 2
    delta2 = d_h2 * (1 - h2 * h2)
    d_W = np.outer(delta2, h1)
    d_h1 = W.T @ delta2

    # backward, step 1
    d_W = d_W + np.outer(d_h1 * (1 - h1 * h1), np.zeros(2))
"""
        in text
    )
    expected = [[-0.369325, 0.211320], [0.444880, -0.254551]]
    assert_allclose(load(text)[0](*arguments), expected, atol=5e-7)


@given(strategies.programs(max_lines=10, scalar=True))
def test_drawn_programs(program):
    f = tg.value_and_grad(program.f)
    value, gradient = load(tg.source(f, *program.inputs))[0](*program.inputs)
    for actual, expected in zip((value, gradient), f(*program.inputs), strict=True):
        assert_allclose(actual, expected, atol=1e-12)


def test_a_training_step_updates_its_globals():
    layer, head = nn.LSTM(2, 3, 2, dropout=0.5, rng=0), nn.Linear(3, 2, rng=1)
    optimizer = optim.Adam(layer.parameters() + head.parameters(), 0.1)

    def update(batch):
        optimizer.zero_grad()
        output, _ = layer(batch["xs"], lengths=batch["lengths"])
        loss = tg.cross_entropy(head(output[0]), [0, 1])
        loss.backward()
        optim.clip_grad_norm(optimizer.params, 1)
        optimizer.step()
        return loss

    batch = {"xs": np.random.default_rng(0).normal(size=(3, 2, 2)), "lengths": np.array([3, 2])}
    run, namespace = load(tg.source(update, batch))
    assert_allclose([run(batch) for _ in range(3)], [update(batch).item() for _ in range(3)])
    assert_allclose(namespace["weight"], head.weight.data)


def test_a_users_op_and_its_rule_are_copied_in():
    @tg.primitive(lambda g, y, x, gain: gain * g * np.cosh(x))
    def sinh(x, *, gain=1.0):
        return gain * np.sinh(x)

    f = tg.value_and_grad(lambda x: sinh(x, gain=2.0).sum())
    value, gradient = load(tg.source(f, np.zeros(2)))[0](np.ones(2))
    assert_allclose([value, *gradient], [4 * np.sinh(1), 2 * np.cosh(1), 2 * np.cosh(1)])


def test_no_argument_is_ignored():
    def f(W, n):
        return sum(W * W for _ in range(n))

    run, _ = load(tg.source(tg.grad(f), tg.Parameter(1.0), 2))
    assert run(np.array(3.0), 2) == 12
    with pytest.raises(AssertionError):
        run(np.array(3.0), 5)


def test_an_op_written_in_ours_needs_only_numpy():
    softplus = tg.primitive(lambda g, y, x: g * tg.sigmoid(x))(lambda x: tg.log(1 + tg.exp(x)))
    assert_allclose(load(tg.source(softplus, np.ones(1)))[0](np.zeros(1)), np.log(2))


@pytest.mark.parametrize(
    "name", ["h:0", "a\\", '<x> & "y"', "brána", "вентиль", "np", "lambda", "x\nraise Exit", "{a}"]
)
def test_a_name_never_becomes_code(name):
    w = tg.Parameter(3.0, name=name)
    text = tg.source(tg.grad(lambda x: tg.sin((w * x).named(name))), 0.0)
    assert_allclose(load(text)[0](1.0), 3 * np.cos(3))
    assert name in text or not name.isalpha()


def test_gradients_that_are_not_cleared_add_up():
    w = tg.Parameter(2.0, name="w")

    def f(x):
        (w * x).sum().backward()
        return w.grad

    run, _ = load(tg.source(f, np.ones(1)))
    assert [run(np.ones(1)) for _ in range(3)] == [1, 2, 3]
    assert w.grad is None


def test_a_gradient_that_is_cleared_is_used_once():
    w = tg.Parameter(2.0, name="w")
    w.grad = 10.0

    def f(x):
        (w * x).sum().backward()
        total, w.grad = w.grad, None
        return total

    run, _ = load(tg.source(f, np.ones(1)))
    assert [run(np.ones(1)) for _ in range(3)] == [11, 1, 1]


def test_a_first_call_that_differs_from_the_rest_is_refused():
    w = tg.Parameter(2.0)
    optimizer = optim.SGD([w], 0.1, weight_decay=0.5)

    def f(x):
        optimizer.step()
        (w * x).sum().backward()

    with pytest.raises(RuntimeError, match="Clear the gradients"):
        tg.source(f, np.ones(1))


def test_lists_and_named_tuples():
    Pair = collections.namedtuple("Pair", "h c")
    ps = [tg.Parameter([1.0, 2.0]), tg.Parameter([10.0, 20.0])]
    run, _ = load(
        tg.source(lambda ps, xs: [Pair(ps[0] * xs[0], ps[1] * xs[1])], ps, [ps[0].data] * 2)
    )
    assert_allclose(run([np.ones(2), 2 * np.ones(2)], [3.0, 4.0]), [[[3, 3], [8, 8]]])


def test_a_setting_is_left_out_only_where_it_is_the_default():
    x = np.array([[0.0, 1.0], [2.0, 3.0]])
    text = tg.source(lambda x: tg.sum(tg.softmax(x, axis=None) * x), x)
    assert "np.sum(softmax(x, axis=None) * x)" in text
    assert_allclose(load(text)[0](x), tg.sum(tg.softmax(x, axis=None) * x))


def test_a_scan_is_printed_as_backpropagation_through_time():
    def loss(W, U, h, xs):
        def step(h, x):
            return tg.tanh(W @ h + U @ x).named("h"), None

        return tg.scan(step, h, xs)[0].sum()

    rng = np.random.default_rng(0)
    arguments = [rng.normal(size=shape) for shape in [(2, 2), (2, 1), 2, (500, 1)]]
    gradient = tg.grad(loss, (0, 1))
    text = tg.source(gradient, *arguments)
    assert "T = 500" in text
    assert (
        "for t in range(T):\n        h_prev[t] = h\n        h = np.tanh(W @ h + U @ xs[t])" in text
    )
    assert (
        """
    for t in reversed(range(T)):
        delta_h = d_h * (1 - hs[t] * hs[t])
        d_h = W.T @ delta_h
        d_U += np.outer(delta_h, xs[t])
        d_W += np.outer(delta_h, h_prev[t])
"""
        in text
    )
    for actual, expected in zip(load(text)[0](*arguments), gradient(*arguments), strict=True):
        assert_allclose(actual, expected)


@pytest.mark.parametrize("name", ["t", "T", "range", "reversed", "_", "x\nraise Exit", "h_prev"])
def test_a_name_in_a_loop_never_becomes_code(name):
    def f(t, T):
        return tg.scan(lambda h, x: (tg.sin(h * x).named(name), h), t, T)[1].sum()

    arguments = np.array(0.5), np.arange(1.0, 5.0)
    text = tg.source(tg.grad(f), *arguments)
    assert_allclose(load(text)[0](*arguments), tg.grad(f)(*arguments))


def test_the_program_of_a_layer_does_not_grow_with_the_length():
    layer = nn.GRU(1, 2, rng=0)
    gradient = tg.grad(lambda xs: layer(xs)[0][-1].sum())
    short, long = (tg.source(gradient, np.ones((steps, 1))) for steps in (100, 900))
    assert len(short) == len(long)
