"""A replay is never stale and never silently different."""

import dataclasses
import random
import sys
import time
import types

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim

ONE = np.ones(2)
SCALE = 1.0


def scaled_by_a_global(x):
    return x * SCALE


def test_a_global_is_followed_through_the_functions_that_read_it(jit, monkeypatch):
    f = jit(lambda x: scaled_by_a_global(x))
    assert f(ONE)[0] == 1
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert f(ONE)[0] == 3


def test_a_number_in_the_closure(jit):
    f = jit(lambda x: x * scale)
    for scale in (2, 3, 2.5, 2):
        assert f(ONE)[0] == scale
    assert len(f.recordings) == 3


@dataclasses.dataclass
class Settings:
    scale: float = 1.0
    shared = 1.0

    @property
    def doubled(self):
        return 2 * self.scale

    def __call__(self):
        return self.scale


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def a_module():
    module = types.ModuleType("my_settings")
    module.scale = 1.0
    return module


def rescale(holder):
    holder.scale = 5.0


@pytest.mark.parametrize(
    ("make", "read", "change"),
    [
        (lambda: {"a": [1.0]}, lambda d: d["a"][0], lambda d: d["a"].__setitem__(0, 5.0)),
        (dict, lambda d: d.get("a", 1.0), lambda d: d.update(a=5.0)),
        (lambda: [1.0], lambda items: items[-1], lambda items: items.append(5.0)),
        (lambda: [1.0] * 100, lambda items: items[70], lambda items: items.__setitem__(70, 5.0)),
        (lambda: {1}, len, lambda items: items.add(2)),
        (lambda: np.ones(2), lambda a: a, lambda a: a.fill(5)),
        (lambda: np.ones(2), lambda a: float(a.sum()), lambda a: a.fill(5)),
        (lambda: tg.Tensor(1.0), lambda t: t, lambda t: setattr(t, "data", 5.0)),
        (lambda: [tg.Tensor(1.0)], lambda t: t[0], lambda t: t.__setitem__(0, tg.Tensor(5.0))),
        (Settings, lambda s: s.scale, rescale),
        (Settings, lambda s: s.doubled, rescale),
        (Settings, lambda s: s(), rescale),
        (Settings, lambda s: getattr(s, "SCALE".lower()), rescale),
        (Settings, lambda s: s.shared, lambda s: setattr(s, "shared", 5.0)),
        (lambda: type("Fresh", (), {"scale": 1.0}), lambda kind: kind().scale, rescale),
        (lambda: type("Bare", (), {}), lambda kind: getattr(kind, "scale", 1.0), rescale),
        (Slotted, lambda s: s.scale, rescale),
        (lambda: types.SimpleNamespace(scale=1.0), lambda s: s.scale, rescale),
        (lambda: pandas.DataFrame({"a": [1.0]}), lambda t: t["a"][0], lambda t: t.__iadd__(4)),
        (a_module, lambda module: module.scale, rescale),
    ],
)
def test_whatever_the_function_reaches_may_change(jit, make, read, change):
    holder = make()

    def f(x):
        return x * read(holder)

    fast = jit(f)
    before = fast(ONE)
    change(holder)
    assert_array_equal(fast(ONE), f(tg.Tensor(ONE)).data)
    assert (fast(ONE) != before).all()


def test_an_attribute_that_no_code_reads_costs_no_recording(jit):
    holder = type("Trainer", (), {"scale": 1.0})()
    f = jit(lambda x: x * holder.scale)
    for epoch in range(3):
        holder.epoch = epoch
        f(ONE)
    assert len(f.recordings) == 1


def descent(jit):
    w = tg.Parameter([1.0, 2.0], name="w")
    optimizer = optim.SGD([w], 0.5)

    @jit
    def update(index):
        optimizer.zero_grad()
        loss = w[index].sum() + tg.cross_entropy(w, index[0]) * 0
        loss.backward()
        optimizer.step()
        return loss

    return update, w, optimizer


def test_the_rate_and_the_weights_are_read_anew(jit):
    update, w, optimizer = descent(jit)
    update(np.array([0]))
    optimizer.lr, w.data = 0.25, [10.0, 20.0]
    update(np.array([1]))
    assert_array_equal([w.data, w.grad], [[10, 19.75], [0, 1]])
    assert len(update.recordings) == 1


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (2, IndexError, r"getitem of w \(2,\).*index 2 is out of bounds"),
        (-(2**62), IndexError, "out of bounds"),
        (2**63 - 1, IndexError, "out of bounds"),
        (-1, ValueError, "class -1 is outside 0 to 1"),
    ],
)
def test_a_bad_index_on_a_later_call_is_the_eager_error(jit, index, error, message):
    update, w, _ = descent(jit)
    update(np.array([0]))
    with pytest.raises(error, match=message):
        update(np.array([index]))
    assert_array_equal([w.data, w.grad], [[0.5, 2], [1, 0]])
    assert update(np.array([1])) == 2


def test_a_graph_from_before_a_replay_is_stale_but_whole(jit):
    update, w, _ = descent(jit)
    update(np.array([0]))
    old, grad = (w * w).sum(), w.grad
    update(np.array([1]))
    assert_array_equal([old.inputs[0].arrays[0], grad], [[0.5, 2], [1, 0]])
    with pytest.raises(RuntimeError, match="has changed"):
        old.backward()


def test_backward_after_an_update_is_refused_as_in_the_plain_call(jit):
    w = tg.Parameter(1.0)

    def f(x):
        loss = (w * w * x).sum()
        w.data -= 0.5
        loss.backward()

    with pytest.raises(RuntimeError, match="has changed"):
        jit(f)(ONE)
    assert (w.item(), w.grad) == (1, None)


def test_gradients_add_up_unless_they_are_cleared(jit):
    w = tg.Parameter(ONE)
    accumulate = jit(lambda x: (w * x).sum().backward())
    for expected in (1, 2, 3):
        assert accumulate(ONE) is None
        assert w.grad[0] == expected
    w.grad *= 10
    accumulate(ONE)
    assert w.grad[0] == 31
    w.grad = None
    accumulate(ONE)
    assert w.grad[0] == 1


def test_freezing_a_parameter_stops_its_gradient(jit):
    a, b = tg.Parameter(1.0), tg.Parameter(1.0)
    f = jit(lambda x: (a * b * x).sum().backward())
    f(ONE)
    a.grad = b.grad = None
    b.requires_grad = False
    f(ONE)
    assert (a.grad, b.grad) == (2, None)


def test_every_way_of_writing_reaches_the_parameter(jit):
    def run(wrap):
        w, v = tg.Parameter([1.0, 2.0, 3.0]), tg.Parameter([4.0, 5.0, 6.0])

        @wrap
        def f(x):
            w.grad = None
            (w * w * tg.Tensor(x)).sum().backward()
            for gradient in [w.grad]:
                gradient *= 0.5
            w.grad[0] = 0
            w.data[1:] += 1
            for row in w.grad.reshape(3, 1).T:
                row *= 3
            with tg.no_grad():
                w.__isub__(0.1 * w.grad)
            w.data, v.data = v.data, w.data

        for _ in range(3):
            f(np.array([1.0, 2.0, 3.0]))
        return w.data, v.data, w.grad

    assert_allclose(run(jit), run(lambda f: f))


def test_a_held_gradient_sees_a_change_in_place_and_not_a_replacement(jit):
    w = tg.Parameter(ONE)

    def f(x):
        w.grad = x
        held = w.grad
        w.grad *= 2
        w.grad = w.grad + 1
        return held, w.grad

    assert_array_equal(jit(f)(ONE), f(ONE))


def test_results_are_the_callers_to_keep(jit):
    f = jit(lambda x: (x * 2, x, np.zeros(1)))
    a, b = f(1.0), f(2.0)
    a[2][0] = 7
    assert [type(x) for x in a] == [np.ndarray] * 3
    assert (a[:2], b, f(1.0)[2]) == ((2, 1), (4, 2, 0), 0)


def test_dropout_draws_new_masks_and_follows_the_mode(jit):
    drop, twin = nn.Dropout(0.5, rng=0), nn.Dropout(0.5, rng=0)
    f, x = jit(lambda x: (drop(x), drop(x))), np.ones(64)
    drop.train()
    masks = [*f(x), *f(x)]
    assert_array_equal(masks, [twin(x).data for _ in range(4)])
    assert len({mask.tobytes() for mask in masks}) == 4
    drop.eval()
    assert_array_equal(f(x), [x, x])
    drop.train()
    assert 0 in f(x)[0]
    assert len(f.recordings) == 2


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        np.random.rand,
        time.perf_counter,
        lambda: np.random.default_rng().normal(size=2),
        lambda: float(np.random.rand() < 2),  # both recordings agree, this time
        lambda: float(random.random() < 2),
        lambda: float(GENERATOR.random() < 2),
    ],
)
def test_hidden_randomness_is_refused(jit, draw):
    with pytest.raises(RuntimeError, match="Pass the value in"):
        jit(lambda x: x * draw())(ONE)


def test_a_python_side_effect_is_refused_by_name(jit):
    losses = []
    with pytest.raises(RuntimeError, match=r"changes losses\[1\] on every call"):
        jit(lambda x: losses.append(x.sum()))(ONE)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"tg\.where, or return the value"),
        (lambda x: x.sum().item(), r"tg\.where, or return the value"),
        (lambda x: np.asarray(x), r"tg\.where, or return the value"),
        (lambda x: x[x > 0], r"tg\.where\(mask"),
        (lambda x: x.__iadd__(1), "cannot change its arguments"),
        (lambda x: Settings(x), "cannot return a Settings"),
    ],
)
def test_what_cannot_be_replayed_says_what_to_do(jit, f, message):
    with pytest.raises(TypeError, match=message):
        jit(f)(ONE)


def test_a_graph_from_outside_is_refused(jit):
    outside = tg.Parameter(ONE) * 2
    with pytest.raises(ValueError, match=r"detach\(\)"):
        jit(lambda x: (outside * x).sum().backward())(ONE)


def test_numbers_vary_unless_they_steer_python_or_would_widen_float32(jit):
    varying, steering = jit(lambda x, k: x * k), jit(lambda x, n: sum(x for _ in range(n)))
    for k in (2, 3):
        assert varying(ONE, float(k))[0] == steering(ONE, n=np.int64(k))[0] == k
    assert (len(varying.recordings), len(steering.recordings)) == (1, 2)
    assert varying(np.ones(2, np.float32), 0.5).dtype == np.float32


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (lambda x, epoch: x * {0: 0.1}.get(epoch, 1.0), [5, 0]),
        (lambda x, k: x * k if isinstance(k, float) else x + k, [3.0, 4.0]),
        (lambda x, n: x * n * (2 if n in {3} else 1), [1, 3]),
        (lambda x, shape: x.reshape(shape), [[2, 1], [1, 2]]),
        (lambda x, rows: x * len(rows[1]), [[[1], [2, 3]], [[1, 2], [3]]]),
    ],
)
def test_python_values_that_are_not_used_as_arrays(jit, f, values):
    fast = jit(f)
    for value in values:
        assert_array_equal(fast(ONE, value), f(ONE, value), strict=True)


def test_a_returned_view_holds_the_value_from_before_the_update(jit):
    h = tg.Tensor([1.0, 2.0])

    @jit
    def advance(x):
        before = h[::-1]
        h.data = h.data + x
        return before

    assert_array_equal([advance(ONE), advance(ONE)], [[2, 1], [3, 2]])


def test_steps_may_switch_the_mode_themselves(jit):
    drop, x = nn.Dropout(0.5, rng=0), np.ones(64)
    train, test = jit(lambda x: drop.train()(x)), jit(lambda x: drop.eval()(x))
    for _ in range(10):
        assert (0 in train(x), drop.training) == (True, True)
        assert (0 in test(x), drop.training) == (False, False)
    assert len(train.recordings) + len(test.recordings) <= 3


def test_a_global_that_a_constructor_reads(jit, monkeypatch):
    class Scaled:
        def __init__(self):
            self.scale = SCALE

    f = jit(lambda x: x * Scaled().scale)
    f(ONE)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert f(ONE)[0] == 3


def test_an_iterator_and_state_made_on_the_first_call_are_refused(jit):
    rates, state = iter([1, 1, 1, 0.1]), {}
    with pytest.raises(RuntimeError, match=r"next\(rates\)"):
        jit(lambda x: x * next(rates))(ONE)

    def accumulate(x):
        state.setdefault("total", tg.Tensor([0.0, 0.0])).data += x

    with pytest.raises(RuntimeError, match=r"first call of accumulate sets state\['total'\]"):
        jit(accumulate)(ONE)
    assert not state["total"].data.any()


def test_modules_and_parameters_as_arguments(jit):
    f = jit(lambda model, x: model(x).sum().backward())
    for model in (nn.Linear(2, 1), nn.Linear(2, 1)):
        f(model, [1.0, 2.0])
        assert_array_equal(model.weight.grad, [[1, 2]])
    w = tg.Parameter(3.0)
    jit(lambda w: (w * w).backward())(w)
    assert w.grad == 6


def test_it_nests_in_transforms_and_in_itself(jit):
    inner = jit(lambda x: tg.sin(x).sum())
    assert_allclose(jit(tg.grad(inner))(ONE), np.cos(ONE))
    assert_allclose(tg.grad(inner)(ONE), np.cos(ONE))


def test_a_users_op_in_plain_numpy_is_one_opaque_call(jit):
    @tg.primitive(lambda g, y, x: np.cumsum(g[::-1])[::-1])
    def running_sum(x):
        return np.add.accumulate(x)

    f = jit(tg.value_and_grad(lambda x: (running_sum(x) ** 2).sum()))
    f(ONE)
    value, gradient = f(np.array([1.0, 2.0]))
    assert (value, gradient.tolist()) == (10, [8, 6])


def test_a_users_op_keeps_its_randomness_and_its_shape(jit):
    @tg.primitive(lambda g, y, x: g)
    def noisy(x):
        return x + np.random.default_rng().normal()

    @tg.primitive(None)
    def positives(x):
        return x[x > 0]

    f = jit(lambda x: (noisy(x)[0], noisy(x)[0]))
    assert len({float(x) for x in (*f(ONE), *f(ONE))}) == 4
    g = jit(positives)
    g(ONE)
    with pytest.raises(ValueError, match="shapes cannot depend on values"):
        g(np.array([1.0, -1.0]))


def test_a_users_op_is_compiled_only_if_it_acts_on_tensors_as_on_arrays(jit):
    @tg.primitive(lambda g, y, x: np.concatenate([g[:1], [0.0]]))
    def head_only(x):
        y = x.copy()
        tail = y[1:]
        tail *= 0
        return y

    rng = np.random.default_rng(0)
    noisy = tg.primitive(None, pure=False)(lambda x: x + rng.normal())
    f = jit(lambda x: (head_only(x), noisy(x)))
    first, second = f(np.zeros(2)), f(ONE)
    assert second[0].tolist() == [1, 0]
    assert_allclose([first[1][0], second[1][0] - 1], np.random.default_rng(0).normal(size=2))


def test_a_users_op_that_asks_what_it_was_given_stays_opaque(jit):
    @tg.primitive(None)
    def capped(x):
        return np.minimum(x, 5) if isinstance(x, np.ndarray) else x

    f = jit(capped)
    assert (f(ONE)[0], f(9 * ONE)[0]) == (1, 5)


def test_without_numba_it_runs_in_numpy_and_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    assert tg.jit(tg.exp)(0.0) == 1
    with pytest.raises(ImportError, match=r"\[fast\]"):
        tg.jit(tg.exp, backend="numba")
