"""jit does what the plain call does, or refuses."""

import collections
import contextlib
import copy
import datetime
import functools
import importlib
import os
import pickle
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim
from tinygrad_rnn.compiler import captured

ONE = np.ones(2)
Pair = collections.namedtuple("Pair", "h c")


def skipping_errors(action):
    with contextlib.suppress(Exception):
        action()


def plain(f):
    return f


def assert_as_plain(jit, f, *calls):
    fast = jit(f)
    for arguments in calls:
        expected = f(*copy.deepcopy(arguments))
        expected = expected.data if isinstance(expected, tg.Tensor) else expected
        with tg.no_grad():
            assert_allclose(fast(*arguments), expected, rtol=1e-6, strict=True)


# Containers


def test_a_list_of_parameters_and_the_arguments_after_it(jit):
    ps = [tg.Parameter([1.0, 2.0]), tg.Parameter([10.0, 20.0])]
    total = jit(lambda ps, x: sum((p**2).sum() for p in ps) + x[0])(ps, np.array([1000.0]))
    assert total.item() == 1505
    total.backward()
    assert_array_equal([p.grad for p in ps], [[2, 4], [20, 40]])
    assert jit(lambda xs: xs[0] @ xs[1])([ONE, 3 * ONE]) == 6


def test_results_keep_their_containers(jit):
    f = jit(lambda x: [x * 2, {"a": [x.sum(), 1, None]}, Pair(x, []), collections.OrderedDict(b=x)])
    doubled, inner, pair, ordered = f(ONE)
    assert (doubled.tolist(), inner) == ([2, 2], {"a": [2, 1, None]})
    assert (type(pair), pair.c, type(ordered)) == (Pair, [], collections.OrderedDict)


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (lambda a: a[0] - a[1] if isinstance(a, list) else a[0] + a[1], [[ONE, ONE], (ONE, ONE)]),
        (lambda a: next(iter(a.values())), [{"a": ONE, "b": -ONE}, {"b": -ONE, "a": ONE}]),
        (lambda a: a[1] * len(a[0]), [(range(3), ONE), (range(5), ONE)]),
        (lambda a: a.sum(), [np.ma.array(ONE), np.ma.array(ONE, mask=[0, 1])]),
    ],
)
def test_calls_that_look_alike_are_told_apart(jit, f, values):
    assert_as_plain(jit, f, *[(value,) for value in values])


@pytest.mark.parametrize(
    "change", [lambda s: s.update(h=s["h"] + 1), lambda s: s["all"].append(1), lambda s: s.clear()]
)
def test_a_change_to_a_given_container_is_refused(jit, change):
    state = {"h": ONE, "all": [ONE]}
    with pytest.raises(TypeError, match="cannot change a list or a dict"):
        jit(change)(state)
    assert (state["h"] is ONE, len(state["all"])) == (True, 1)


# Gradients through a jitted function


def test_a_jitted_layer_trains_as_the_plain_one_does(jit):
    def trained(wrap):
        embed, head = nn.Linear(2, 3, rng=0), nn.Linear(4, 1, rng=1)
        body = nn.LSTM(3, 4, 2, dropout=0.3, rng=2)
        parameters = embed.parameters() + body.parameters() + head.parameters()
        optimizer, run = optim.SGD(parameters, 0.1), wrap(body)
        for xs in np.random.default_rng(0).normal(size=(4, 2, 3, 5, 2)):
            optimizer.zero_grad()
            _, state = run(embed(xs[0]))
            output, _ = run(embed(xs[1]), state)
            (head(output) ** 2).sum().backward()
            optimizer.step()
        return np.concatenate([p.data.ravel() for p in parameters])

    assert_allclose(trained(jit), trained(plain), rtol=1e-9)


def test_both_passes_are_replayed(jit, capsys):
    w = tg.Parameter(2.0)

    @tg.primitive(lambda g, y, x: print("rule") or 2 * g * x)
    def square(x):
        return x * x

    f = jit(lambda x: print("f") or square(w * x).sum())
    f(ONE).backward()
    capsys.readouterr()
    w.grad = None
    f(3 * ONE).backward()
    assert (w.grad, capsys.readouterr().out, len(f.recordings)) == (72, "", 1)


def test_the_type_of_a_result(jit):
    w = tg.Parameter(2.0)
    f = jit(lambda x: ((w * x).named("y"), x * 2, (w * x).detach()))
    y, doubled, cut = f(ONE)
    assert (y.requires_grad, y.name, type(doubled), type(cut)) == (True, "y", *[np.ndarray] * 2)
    with tg.no_grad():
        assert type(f(ONE)[0]) is np.ndarray
    assert type(jit(tg.grad(lambda x: (w * x).sum()))(ONE)) is np.ndarray


def test_an_unused_result_gives_no_gradient_and_no_nan(jit):
    a, b = tg.Parameter(0.0), tg.Parameter(1.0)
    first, _ = jit(lambda: (3 * a, tg.sqrt(a) * b))()
    first.backward()
    assert (a.grad, b.grad) == (3, None)


def test_each_call_keeps_its_own_inputs(jit):
    w, scale, x = tg.Parameter(2.0), tg.Tensor(1.0), np.array([1.0, 2.0])
    f = jit(lambda x: (tg.exp(w * x) * scale).sum())
    first = f(x)
    x[:], scale.data = 0, 5.0
    f(x)
    first.backward()
    assert_allclose(w.grad, np.exp(2) + 2 * np.exp(4))


def test_a_changed_parameter_is_refused_in_backward(jit):
    w = tg.Parameter(2.0)
    y = jit(lambda x: (w * w * x).sum())(ONE)
    w.data -= 1
    with pytest.raises(RuntimeError, match="has changed"):
        y.backward()

    def use_then_update(x):
        y = (w * w * x).sum()
        w.data -= 0.5
        return y

    y = jit(use_then_update)(ONE)
    with pytest.raises(RuntimeError, match="has changed"):
        y.backward()


def test_a_partial_gradient_is_never_shown(jit):
    w = tg.Parameter(2.0)
    h, loss = jit(lambda: (h := w * 3, h * h))()
    (loss + h).backward()
    assert (w.grad, loss.grad) == (39, 1)
    with pytest.raises(RuntimeError, match="also used inside"):
        h.grad  # noqa: B018


@pytest.mark.parametrize("gradient", [lambda x: x, lambda x: np.ones(2)])
@pytest.mark.parametrize(("replaced", "expected"), [(False, 6), (True, 1)])
def test_a_held_gradient_is_the_leafs_until_it_is_replaced(jit, gradient, replaced, expected):
    w = tg.Parameter(ONE)

    def f(x):
        w.grad = gradient(x)
        held = w.grad
        if replaced:
            w.grad = gradient(x)
        held += 1
        held *= 3

    for wrap in (plain, jit):
        wrap(f)(ONE)
        assert_array_equal(w.grad, [expected, expected])


def test_tensor_arguments_get_their_gradients_and_updates(jit):
    square, backward = jit(lambda x: (x * x).sum()), jit(lambda x: (x * x).sum().backward())
    for value in (1.0, 2.0):
        x = tg.Tensor([value], requires_grad=True)
        square(x).backward()
        backward(x)
        assert x.grad == 4 * value
    assert len(square.recordings) == 1
    with pytest.raises(ValueError, match=r"detach\(\)"):
        backward(x * 2)

    h = tg.Tensor([1.0])

    def advance(other):
        h.data += 1
        return other * 1

    assert [jit(advance)(x).item() for x in (tg.Tensor([7.0]), h)] == [7, 3]


def test_a_transform_on_arrays_gives_arrays_here_too(jit):
    def gradient(wrap):
        w = tg.Parameter(3.0)
        wrap(lambda x: (tg.grad(lambda x: (w * x * x).sum())(x) * w).sum().backward())(ONE)
        return w.grad

    assert gradient(jit) == gradient(plain) == 12


# Errors


@pytest.mark.parametrize(
    ("unused", "error", "message"),
    [
        (lambda w, i: tg.cross_entropy(tg.stack([w, w]), i), ValueError, "class 3 is outside"),
        (lambda w, i: w[i], IndexError, "out of bounds"),
        (lambda w, i: 2**i, ValueError, "negative integer powers"),
    ],
)
def test_a_result_that_is_not_returned_still_raises(jit, unused, error, message):
    w = tg.Parameter([1.0, 2.0, 3.0])

    @jit
    def step(i):
        unused(w, i)
        w.data -= 1

    step(np.array([0, 1]))
    with pytest.raises(error, match=message):
        step(np.array([3, -100]))
    assert w.data.tolist() == [0, 1, 2]


def test_python_numbers_fail_as_they_do_in_python(jit):
    f = jit(lambda x, r: x * (1 / r))
    assert (f(ONE, 2.0)[0], f(ONE, 4.0)[0], len(f.recordings)) == (0.5, 0.25, 1)
    with pytest.raises(ZeroDivisionError):
        f(ONE, 0.0)
    assert (f(ONE, np.inf)[0], f(ONE, 5.0)[0]) == (0, 0.2)


# Arrays and numbers behave as arrays and numbers


def scale_each(x):
    grads = [x * 2, *tg.grad(lambda a, b: (a * x).sum() * b, (0, 1))(x, x[0])]
    for g in grads:
        g *= 0.1
    return grads[0] + grads[1] + grads[2]


def through_views(x):
    y = np.stack([x, x]) * 1
    row, flat, copied = y[0], y.reshape(-1), y.flatten()
    y *= 2
    y[1] += 1
    for column in y.T:
        column -= x
    y[0, 0] = 9
    return np.concatenate([row, flat, copied])


def scalars_do_not_change(x):
    total = other = x.sum()
    total += 1
    return other * total


def keeps_its_dtype(x):
    y = x.astype(np.float32)
    y += x
    return y


def tensors_do_not_change(x):
    y = z = tg.Tensor(x) * 2
    z += 1
    return y


@pytest.mark.parametrize(
    "f", [scale_each, through_views, scalars_do_not_change, keeps_its_dtype, tensors_do_not_change]
)
def test_writes_in_place(jit, f):
    assert_as_plain(jit, f, (np.zeros(2),), (np.array([1.0, 2.0]),))


def test_a_write_to_a_view_of_an_argument_is_refused(jit):
    with pytest.raises(TypeError, match="cannot change its arguments"):
        jit(lambda x: x.reshape(1, 2)[0].__imul__(2))(ONE)


@pytest.mark.parametrize(
    "factor",
    [
        lambda r: 2 if r in {0.5, 0.25} else 1,
        lambda r: {1.0: 2}.get(2 * r, 1),
        lambda r: 2 if isinstance(r, float) and r < 1 else 1,
        lambda r: 2 if type(r) is float and r < 1 else 1,
        lambda r: 2 if np.isscalar(r) and r < 1 else 1,
        lambda r: 2 if f"{r}" == "0.5" else 1,
        lambda r: 2 if str(r).startswith("0") else 1,
    ],
)
def test_a_number_that_steers_python_unseen(jit, factor):
    assert_as_plain(jit, lambda x, r: x * r * factor(r), (ONE, 2.0), (ONE, 0.5))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * (2 if x.sum() in {1.0} else 1), "set or a dict"),
        (lambda x: x * (2 if isinstance(x, tg.Tensor) else 1), "computes something else"),
        (lambda x: f"class {x.argmax()}", "cannot become text"),
        (lambda x: x / x.prod(), r"no op for `\.prod`"),
        (lambda x: x % 2, "no op for the operator %"),
        (lambda x: np.stack([x, x])[x.argmax()].__imul__(2), "computed index"),
        (lambda x: ThreadPoolExecutor(1).submit(tg.exp, x).result(), "another thread"),
        (lambda x: skipping_errors(lambda: x.sum().item()), "cannot go to Python"),
        (lambda x: skipping_errors(lambda: np.cumprod(x)), "no matching op"),
    ],
)
def test_what_a_stand_in_cannot_do_is_refused(jit, f, message):
    with pytest.raises((TypeError, RuntimeError, AttributeError), match=message):
        jit(f)(0 * ONE)


@functools.singledispatch
def scaled(x):
    return x


scaled.register(np.ndarray, lambda x: x / 255)


@pytest.mark.parametrize("f", [scaled, lambda x: x / 255 if isinstance(x, np.ndarray) else x])
def test_an_array_is_known_as_one(jit, f):
    assert_as_plain(jit, f, (0 * ONE,), (ONE,))


@pytest.mark.parametrize(
    ("f", "calls"),
    [
        (lambda x, t: x * 0.1 ** ((t > 30) + (t > 60)), [(ONE, 1.0), (ONE, 40.0), (ONE, 70.0)]),
        (lambda a, b: tg.sum(np.square(a + b)), [([1, 2], [0, 0]), ([1, 2], [3, 4])]),
        (lambda a, b: a * 0 if a is b else a + b, [(ONE, ONE), (ONE, 2 * ONE), (ONE, ONE)]),
    ],
)
def test_pythons_own_operators_keep_their_meaning(jit, f, calls):
    assert_as_plain(jit, f, *calls)


@pytest.mark.parametrize(
    "look",
    [lambda r: print(r, f"{r:.3f}"), lambda r: isinstance(r, dict), lambda r: ONE.dtype.type],
)
def test_a_harmless_look_at_a_number_costs_no_recording(jit, look):
    f = jit(lambda x, r: (look(r), x * r)[1])
    assert [f(ONE, r)[0] for r in (1.0, 2.0, 3.0)] == [1, 2, 3]
    assert len(f.recordings) == 1


def test_a_draw_beside_the_tape_is_refused_even_when_its_outcome_repeats(jit):
    rng = np.random.default_rng(0)
    noisy = tg.primitive(None, pure=False)(lambda x: x + rng.normal())
    with pytest.raises(RuntimeError, match="draws random numbers"):
        jit(lambda x: noisy(x) * (rng.random() < 2))(ONE)
    with pytest.raises(RuntimeError, match="fresh seed"):
        jit(lambda x: x * (np.random.default_rng().random() < 2))(ONE)


def test_a_rule_that_draws_is_replayed_or_refused(jit):
    def gradients(wrap, draw):
        rng, w = np.random.default_rng(0), tg.Parameter(1.0)
        noisy = tg.primitive(lambda g, y, x: g + draw(g, rng))(lambda x: x * 1)
        f = wrap(lambda x: noisy(w * x).sum())
        return [f(ONE).backward() or w.grad.item() for _ in range(3)]

    def on_tape(g, rng):
        return tg.random_like(g, rng=rng)

    assert_allclose(gradients(jit, on_tape), gradients(plain, on_tape))
    with pytest.raises(RuntimeError, match="draws random numbers"):
        gradients(jit, lambda g, rng: rng.normal())


def test_a_rule_that_fails_on_one_calls_values_works_on_the_next(jit):
    logdet = tg.primitive(lambda g, y, a: g * np.linalg.inv(a).T)(lambda a: np.linalg.slogdet(a)[1])
    w = tg.Parameter(1.0)
    f = jit(lambda a: logdet(w * a))
    with pytest.raises(ValueError, match="Singular"):
        f(np.zeros((2, 2))).backward()
    f(np.eye(2)).backward()
    assert w.grad == 2


def test_an_input_that_is_returned_is_itself(jit):
    w = tg.Parameter(ONE)
    h = w * 2
    first, second, _ = jit(lambda h: (w, h, w * h))(h)
    assert first is w and second is h


def test_reloaded_code_is_followed(jit):
    def helper(x):
        return x * 2

    f = jit(lambda x: helper(x))
    f(ONE)
    helper.__code__ = (lambda x: x * 3).__code__
    assert f(ONE)[0] == 3


W32 = tg.Parameter([1.0, 2.0], dtype=np.float32)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, r: x.astype(np.float32) * r,
        lambda x, r: x.astype(np.float32) * np.sqrt(2),
        lambda x, r: x.astype(np.float32) * np.exp(r),
        lambda x, r: W32 * x.sum() / r,
        lambda x, r: tg.where(x.astype(np.float32) > r, r, W32),
    ],
)
def test_numbers_widen_float32_only_where_numpy_does(jit, f):
    assert_as_plain(jit, f, (ONE, 0.1), (ONE / 10, 0.1), (ONE, 3.0))


def test_small_integers_are_computed_in_float32(jit):
    pixels, W = np.array([[255, 200, 9]], np.uint8), tg.Parameter([1.0, 2.0, 3.0])
    y = jit(lambda pixels: tg.sqrt(pixels) @ W)(pixels)
    assert_allclose(y.data, np.sqrt([[255, 200, 9]]) @ [1, 2, 3], rtol=1e-6)


# What lies outside the program


def test_an_environment_variable_is_watched(jit, monkeypatch):
    f = jit(lambda x: x * float(os.getenv("TG_TEST_RATE", "1")))
    assert f(ONE)[0] == 1
    for rate in (3, 5):
        monkeypatch.setenv("TG_TEST_RATE", str(rate))
        assert f(ONE)[0] == rate


def test_the_globals_of_an_installed_library_are_watched(jit, tmp_path, monkeypatch):
    (tmp_path / "shelf.py").write_text("A = B = 1\ndef b():\n    return B\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(captured, "_INSTALLED", (*captured._INSTALLED, str(tmp_path)))
    monkeypatch.delitem(sys.modules, "shelf", raising=False)
    shelf = importlib.import_module("shelf")
    f = jit(lambda x: x * shelf.A * shelf.b())
    assert f(ONE)[0] == 1
    shelf.A = 2
    assert f(ONE)[0] == 2
    shelf.B = 3
    assert f(ONE)[0] == 6


@pytest.mark.parametrize(
    "read",
    [
        lambda path: float(path.read_text()),
        lambda path: np.loadtxt(path),
        lambda path: float(path.exists()),
        lambda path: path.write_text("2"),
        lambda path: datetime.date.today().year,
        lambda path: time.time() // 1e6,
    ],
)
def test_files_and_the_clock_are_refused(jit, read, tmp_path):
    path = tmp_path / "rate.txt"
    path.write_text("2")
    with pytest.raises(RuntimeError, match="neither uses files nor reads the clock"):
        jit(lambda x: x * read(path))(ONE)


# Copies


class Model(nn.Module):
    def __init__(self):
        self.w = tg.Parameter(2.0)
        self.fast = tg.jit(self.forward)

    def forward(self, x):
        return self.w * x

    @tg.jit
    def method(self, x):
        return self.w * x


@tg.jit
def doubled(x):
    return 2 * x


def test_a_copied_model_runs_its_own_weights():
    original = Model()
    assert original.fast(1.0).item() == original.method(1.0).item() == 2
    twin = copy.deepcopy(original)
    twin.w.data = 5.0
    assert (twin.fast(1.0).item(), twin.method(1.0).item(), original.fast(1.0).item()) == (5, 5, 2)
    layer = pickle.loads(pickle.dumps(tg.jit(nn.Linear(2, 1, rng=0))))
    assert layer(ONE).item() == nn.Linear(2, 1, rng=0)(ONE).item()
    assert copy.deepcopy(doubled) is doubled


# Interruptions and memory


def test_ctrl_c_at_any_line_updates_all_the_parameters_or_none(jit):
    parameters = [tg.Parameter([0.0]) for _ in range(3)]

    @jit
    def step(x):
        for p in parameters:
            p.grad = p.data + x
            p.data += x

    def interrupt(frame, event, argument):
        nonlocal lines_left
        frame.f_trace_opcodes = True
        lines_left -= 1
        if lines_left == 0:
            raise KeyboardInterrupt
        return interrupt

    x, interruptions = np.ones(1), 0
    step(x)
    while True:
        lines_left, before = interruptions + 1, parameters[0].item()
        previous = sys.gettrace()
        sys.settrace(interrupt)
        try:
            step(x)
            break
        except KeyboardInterrupt:
            interruptions += 1
        finally:
            sys.settrace(previous)
        values = {float(array[0]) for p in parameters for array in (p.data, p.grad)}
        assert values in ({before}, {before + 1})
        step(x)
        assert {p.item() for p in parameters} == {values.pop() + 1}
    assert interruptions > 100


@pytest.mark.parametrize("wrap", [plain, tg.jit])
def test_a_numpy_matrix_is_held_once_however_often_it_is_used(wrap):
    A, h0 = np.eye(500), tg.Parameter(np.ones(500))

    def f():
        h = h0
        for _ in range(50):
            h = tg.tanh(A @ h) + h @ A.T
        h.sum().backward()

    wrap(tg.exp)(0.0)
    tracemalloc.start()
    try:
        wrap(f)()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 25 * A.nbytes
