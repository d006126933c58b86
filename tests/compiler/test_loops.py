"""Under jit a `scan` is one loop where that is right, and is unrolled where it would not be."""

import gc
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim
from tinygrad_rnn.compiler.recording import record
from tinygrad_rnn.compiler.simplifying import drop_dead
from tinygrad_rnn.compiler.style import Style
from tinygrad_rnn.engine.graph import value_of
from tinygrad_rnn.engine.trees import leaves

XS = np.random.default_rng(0).normal(size=(12, 3))


def assert_same(actual, expected):
    for a, e in zip(leaves(actual), leaves(expected), strict=True):
        assert (a is None) == (e is None)
        if e is not None:
            assert_allclose(value_of(a), value_of(e), rtol=1e-9, atol=1e-12)


class StartsItself(nn.Cell):
    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)
        self.read = nn.Linear(input_size, hidden_size, **options)
        self.drop = nn.Dropout(0.2, rng=0)

    def forward(self, x, h=None):
        new = tg.tanh(self.drop(self.read(x)))
        return new if h is None else new * h + new


def trainer(cell, **options):
    layer = nn.Recurrent(cell, 3, 4, rng=0, **options)
    optimizer = optim.SGD(layer.parameters(), 0.1)

    def update(xs, lengths):
        optimizer.zero_grad()
        output, state = layer(xs, lengths=lengths)
        loss = tg.sin(output).mean() + leaves(state)[0].sum()
        loss.backward()
        optimizer.step()
        return loss, [p.data for p in optimizer.params]

    return update


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.LSTMCell, nn.GRUCell, StartsItself])
def test_the_tape_of_any_layer_is_as_long_at_every_length(jit, cell):
    options = {"num_layers": 2, "bidirectional": True, "dropout": 0.3}
    sizes = []
    for steps in (6, 600):
        arguments = np.ones((steps, 2, 3)), np.array([steps, 2])
        sizes.append(len(record(trainer(cell, **options), arguments, Style(loops=True)).entries))
    assert sizes[0] == sizes[1]

    slow, fast = trainer(cell, **options), jit(trainer(cell, **options))
    for steps in (5, 6):
        arguments = XS[: 2 * steps].reshape(steps, 2, 3), np.array([3, steps])
        assert_same(fast(*arguments), slow(*arguments))


# Bodies that do something besides their ops. Running one of them just once would be wrong.


def counts(xs):
    count = 0

    def step(h, x):
        nonlocal count
        count += 1
        return (h + x if count < 8 else h - x), None

    return tg.scan(step, np.zeros(3), xs)[0]


def counts_in_its_state(xs):
    def step(state, x):
        h, count = state
        return (h + x if count < 8 else h - x, count + 1), None

    return tg.scan(step, (np.zeros(3), 0), xs)[0]


def appends(xs):
    seen = []
    tg.scan(lambda h, x: (seen.append(h + x) or h + x, None), np.zeros(3), xs)
    return tg.stack(seen)


def advances_an_iterator(xs):
    scales = iter([1] * 8 + [2] * 8)
    return tg.scan(lambda h, x: (h + next(scales) * x, h), np.zeros(3), xs)


def draws_in_python(xs):
    rng = np.random.default_rng(0)
    return tg.scan(lambda h, x: (h + x * (rng.random() < 0.9), h), np.zeros(3), xs)


def branches_on_a_constant_input(xs):
    return tg.scan(lambda h, x: (h + x[0] if x[1] < 8 else h, h), np.zeros(3), (xs, np.arange(12)))


def branches_on_a_range(xs):
    return tg.scan(lambda h, t: (h + xs[0] if t < 8 else h, h), np.zeros(3), range(12))


def asks_for_a_type(xs):
    def step(h, x):
        return h + (x[0] if isinstance(x[1], tg.Tensor) else -x[0]), None

    return tg.scan(step, tg.Tensor(np.zeros(3)), (xs, np.arange(12)))[0]


def asks_for_an_identity(xs):
    def step(h, x):
        return h + (x[0] if x[1] is np.True_ else -x[0]), None

    return tg.scan(step, np.zeros(3), (xs, np.arange(12) % 5 == 4))[0]


def writes_to_an_array(xs):
    total = xs[0] * 0

    def step(h, x):
        total[...] += x
        return h + total, None

    return tg.scan(step, np.zeros(3), xs)[0], total


def writes_to_a_tensor(xs):
    total = tg.Tensor(np.zeros(3))

    def step(h, x):
        total.data = total.data + x
        return h + total, None

    return tg.scan(step, tg.Tensor(np.zeros(3)), xs)[0]


def changes_its_state_in_place(xs):
    first = {"h": xs[0] * 2}

    def step(state, x):
        state["h"] = state["h"] + x
        return state, None

    tg.scan(step, first, xs)
    return first


def changes_what_its_state_is_a_view_of(xs):
    doubled = xs * 2
    h, _ = tg.scan(lambda h, x: (x, None), np.zeros(3), doubled)
    doubled[...] = 0
    return h


def grows_its_state(xs):
    return tg.scan(lambda h, x: (tg.concat([h, x]), h.sum()), np.zeros(1), xs)


def starts_from_a_number(xs):
    return tg.scan(lambda h, x: (tg.tanh(h + x), x), 0.0, xs, reverse=True)


def has_a_scan_inside(xs):
    def step(h, x):
        return tg.scan(lambda h, number: (tg.sin(h + number), h), h, x)

    return tg.scan(step, np.zeros(2), xs)


def takes_a_gradient_inside(xs):
    return tg.scan(lambda h, x: (h - tg.grad(lambda h: tg.sin(h * x).sum())(h), h), np.ones(3), xs)


def reads_the_gradient_of_the_last_state(xs):
    w = tg.Parameter(0.5)
    h, hs = tg.scan(lambda h, x: (tg.tanh(w * h + x),) * 2, np.zeros(3), xs)
    (h.sum() + hs.sum()).backward()
    return h.grad


@pytest.mark.parametrize(
    "f",
    [
        *(counts, counts_in_its_state, appends, advances_an_iterator, draws_in_python),
        *(branches_on_a_constant_input, asks_for_a_type, writes_to_an_array, writes_to_a_tensor),
        *(changes_its_state_in_place, grows_its_state, starts_from_a_number, has_a_scan_inside),
        *(takes_a_gradient_inside, reads_the_gradient_of_the_last_state),
        *(changes_what_its_state_is_a_view_of, branches_on_a_range, asks_for_an_identity),
    ],
)
def test_a_body_that_is_no_plain_loop_still_gives_the_plain_result(jit, f):
    fast = jit(f)
    for xs in (XS, XS[::-1]):
        assert_same(fast(xs), f(xs))


INVERSE = tg.primitive(None)(lambda x: np.linalg.inv(np.asarray(x)))
NUMPY_SINH = tg.primitive(lambda g, y, x: g * np.cosh(np.asarray(x)))(
    lambda x: np.sinh(np.asarray(x))
)


def test_values_that_are_only_examples_cause_no_error_or_warning(jit):
    def f(xs):
        _, hs = tg.scan(lambda h, x: (h + x,) * 2, np.zeros(3), xs)
        return INVERSE(hs[:3] - hs[3]), 1 / (hs[0] - hs[5])

    assert_same(jit(f)(XS), f(XS))


def test_an_op_that_needs_numpy_runs_at_every_step(jit):
    f = tg.grad(
        lambda xs: tg.scan(lambda h, x: (NUMPY_SINH(h * x) / 4 + 0.5, h), XS[0], xs)[1].sum()
    )
    fast = jit(f)
    assert_same(fast(XS), f(XS))
    assert fast.dispatcher.precedents


def test_an_op_that_is_not_pure_runs_once_for_every_step(jit):
    rng = np.random.default_rng(0)
    noisy = tg.primitive(None, pure=False)(lambda x: x + rng.normal())
    total = jit(lambda xs: tg.scan(lambda h, x: (noisy(h + x), None), np.zeros(3), xs)[0])(XS)
    assert_allclose(total, XS.sum(axis=0) + np.random.default_rng(0).normal(size=12).sum())


def test_an_infinite_slope_at_the_unused_last_state_makes_no_nan(jit):
    def loss(w, xs):
        return tg.scan(lambda h, x: (tg.sqrt(w * h * x), h), np.ones(()), xs)[1].sum()

    arguments = np.array(2.0), np.array([1.0, 2.0, 3.0, 0.0])
    fast = jit(tg.grad(loss))
    assert_same(fast(*arguments), tg.grad(loss)(*arguments))
    assert fast.dispatcher.precedents  # It is still a loop.


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lag", [1, 2])
def test_an_infinite_slope_at_a_result_that_the_caller_leaves_makes_no_nan(jit, lag, reverse):
    w = tg.Parameter([0.5, 0.7])

    def step(state, x):
        """The root reaches the first part of the state only `lag` steps later."""
        first, second, *rest = state
        return (tg.tanh(w * first + second), *rest, tg.sqrt(w * x * (1 + first))), None

    def f(xs):
        return tg.scan(step, (np.ones(2),) * (lag + 1), xs, reverse=reverse)[0]

    xs = np.linspace(1, 2, 16).reshape(8, 2)
    xs[-lag:] = 0
    fast, gradients = jit(f), []
    for function in (f, fast):
        w.grad = None
        with np.errstate(invalid="ignore"):
            function(xs[::-1] if reverse else xs)[0].sum().backward()
        gradients.append(w.grad)
    assert np.isfinite(gradients).all()
    assert_same(*gradients)
    assert fast.dispatcher.precedents  # It is still a loop.


def test_a_weight_that_is_passed_along_in_the_state_is_not_saved_at_every_step():
    def loss(W, xs):
        def step(state, x):
            W, h = state
            return (W, tg.tanh(W @ h + x)), None

        return tg.scan(step, (W, np.ones(3)), xs)[0][1].sum()

    assert "(T, 3, 3)" not in tg.source(tg.grad(loss), np.eye(3), XS)
    assert_same(tg.jit(tg.grad(loss))(np.eye(3), XS), tg.grad(loss)(np.eye(3), XS))


def test_a_sum_does_not_overwrite_the_state_that_it_reads(jit):
    def f(h, W):
        return tg.scan(lambda h, _: ((h * W).sum(axis=1), None), h, np.arange(4))[0]

    assert_same(jit(f)(XS[0], XS[1:4]), f(XS[0], XS[1:4]))


def test_a_rule_that_clips_gets_each_steps_gradient_of_a_weight(jit):
    clipped = tg.primitive(lambda g, y, x: tg.clip(g, -1, 1))(lambda x: x * 1)

    def loss(w, xs):
        return tg.scan(lambda h, x: (h + clipped(w) * 2 * x, None), np.zeros(()), xs)[0]

    assert jit(tg.grad(loss))(np.array(1.0), np.ones(5)) == 5


def test_a_run_that_is_abandoned_does_not_hide_a_first_call_that_differs(jit):
    w, model = tg.Parameter(1.0), SimpleNamespace(ready=False)

    def f(xs):
        if not model.ready:
            w.data, model.ready = w.data * 10, True
        return appends(xs) * w

    with pytest.raises(RuntimeError, match="first call"):
        jit(f)(XS)


def test_a_cell_may_set_something_up_at_its_first_step(jit):
    class Lazy(nn.Cell):
        def forward(self, x, h):
            if "mask" not in vars(self):
                self.mask = np.arange(3.0)
            return h * self.mask + x

    assert_same(jit(nn.Recurrent(Lazy, 3, 3))(XS), nn.Recurrent(Lazy, 3, 3)(XS))


def test_a_further_length_does_not_hide_a_value_that_the_function_changes(jit):
    model = SimpleNamespace(length=4)

    def f(xs):
        before, model.length = model.length, len(xs)
        return tg.scan(lambda h, x: (h + x, None), np.zeros(3), xs)[0] / before

    fast = jit(f)
    fast(XS[:4])
    with pytest.raises(RuntimeError, match="first call"):
        fast(XS[:8])


@pytest.mark.parametrize("of_result", [True, False])
def test_a_test_for_tensors_is_refused_beside_a_loop(jit, of_result):
    def f(xs):
        ys = tg.scan(lambda h, x: (h + x,) * 2, np.zeros(3), xs)[1]
        steps = ys[1:] - ys[:-1]
        return steps if isinstance(ys if of_result else xs, tg.Tensor) else -steps

    with pytest.raises(RuntimeError, match="isinstance"):
        jit(f)(XS)


def test_layers_that_lag_behind_each_other_are_still_a_loop(jit):
    def loss(w, xs):
        def step(state, x):
            assert isinstance(state, tuple)
            below = (x, *state[:-1])
            return tuple(tg.tanh(w * h + u) for h, u in zip(state, below, strict=True)), None

        return tg.scan(step, (XS[0],) * 3, xs)[0][-1].sum()

    fast = jit(tg.grad(loss))
    assert_same(fast(XS[1], XS), tg.grad(loss)(XS[1], XS))
    assert fast.dispatcher.precedents


def test_python_may_branch_on_the_length(jit):
    def f(xs):
        total, _ = tg.scan(lambda h, x: (h + x / len(xs), None), np.zeros(3), xs)
        if len(xs) == 9:
            return total + np.random.rand()
        return total if len(xs) < 6 else -total

    fast = jit(f)
    for steps in (3, 4, 7, 5, 8):
        assert_same(fast(XS[:steps]), f(XS[:steps]))
    with pytest.raises(RuntimeError, match="draws random numbers"):
        fast(XS[:9])


def test_a_further_length_runs_the_function_once(jit, capsys):
    def f(xs):
        print("run")
        return tg.scan(lambda h, x: (h + x, None), np.zeros(3), xs)[0]

    fast = jit(f)
    fast(XS[:5])
    capsys.readouterr()
    assert_allclose(fast(XS), XS.sum(axis=0))
    assert capsys.readouterr().out == "run\n"


def test_more_lengths_take_no_more_memory(jit):
    """The weights and the buffers are large here, and a tape is small."""
    words, layer, head = nn.Embedding(3000, 16, rng=0), nn.GRU(16, 16), nn.Linear(16, 3000, rng=0)
    optimizer = optim.SGD([p for m in (words, layer, head) for p in m.parameters()], 0.1)

    def update(tokens):
        optimizer.zero_grad()
        tg.cross_entropy(head(layer(words(tokens))[0]), tokens).backward()
        optimizer.step()

    def peak(f, lengths):
        gc.collect()
        tracemalloc.start()
        try:
            for steps in lengths:
                f(np.ones((steps, 8), int))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    jit(tg.exp)(0.0)  # This loads Numba.
    assert peak(jit(update), range(14, 21)) < 2 * peak(update, [20])


@pytest.mark.parametrize("steps", [4, 5])
def test_an_input_that_the_used_result_does_not_reach_gets_no_gradient(jit, steps):
    a, b = tg.Parameter(1.0), tg.Parameter(2.0)
    swapping = jit(lambda xs: tg.scan(lambda s, x: ((s[1] * x, s[0] * x), None), (a, b), xs)[0])
    swapping(np.full(steps, 2.0))[0].backward()
    assert (a.grad, b.grad) == ((16, None) if steps == 4 else (None, 32))


@pytest.mark.parametrize("size", [2, 100])
def test_a_constant_that_the_body_makes_leaves_no_step_outside_the_loop(size):
    def f(xs):
        return tg.scan(lambda h, x: (tg.tanh(h @ np.eye(size) + x), None), xs[0], xs)[0]

    tape = record(f, [np.ones((9, size))], Style(loops=True))
    drop_dead(tape)
    assert [entry.loop.steps for entry in tape.entries if entry.op is tg.tanh] == [9]
