"""NumPy's own functions on Tensors: their values, their arguments, and programs written in them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn.engine.details.other_spellings import FUNCTIONS, METHODS
from tinygrad_rnn.testing import gradcheck

dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
X = np.array([[800.0, -800.0, 0.0], [799.0, 2.0, -3.0]])

# Each call is written once, and runs with NumPy on an array and with our op on a Tensor.
CALLS = [
    "np.cumsum(x)",
    "x.cumsum(-1)",
    "np.var(x, 1, None, None, 1, True)",
    "x.var(axis=(0, 1))",
    "np.std(x, 0, dtype=None, ddof=1)",
    "x.std()",
    "np.linalg.norm(x)",
    "np.linalg.norm(x, 'fro', (1, 0), True)",
    "np.linalg.norm(x, 1)",
    "np.linalg.norm(x, -np.inf, keepdims=True)",
    "np.linalg.norm(x, 3, axis=0)",
    "np.take_along_axis(x, np.array([[2, -1, 0, 0]]), 1)",
    "np.take_along_axis(x, np.array([5, 5]), None)",
    "np.take_along_axis(x, x.argmax(0, keepdims=True), axis=0)",
    "np.flip(x)",
    "np.flip(x, -1)",
    "np.roll(x, 2)",
    "np.roll(x, (1, -1, 5), (0, 1, 1))",
    "np.tile(x, (2, 1, 2))",
    "np.tile(x[0, 0], 1)",
    "np.repeat(x, 2)",
    "np.repeat(x, [2], 0)",
    "x.repeat(np.array([2, 0, 1]), axis=-1)",
    "np.pad(x, 1)",
    "np.pad(x, ((1, 0), (2, 1)), constant_values=((1, 2), (3, 4)))",
    "np.pad(x, (4, 1), 'reflect')",
    "np.pad(x, [[1], [4]], mode='symmetric')",
    "np.hstack((x, np.ones((2, 1), x.dtype), x))",
    "np.hstack(x)",
    "np.hstack([x[0], x[1, 1]])",
    "np.vstack([x, x[0]])",
    "np.einsum('ij,kj', x, x, optimize=True)",
    "np.einsum('ii->i', x[:, :2])",
    "np.logaddexp(x, x[0])",
    "np.log1p(x * x)",
    "np.expm1(-x * x)",
]


def function(call):
    return eval(f"lambda x: {call}")


@dtypes
@pytest.mark.parametrize("call", CALLS)
def test_numpys_value_and_two_finite_derivatives_at_800(call, dtype):
    f, x = function(call), X.astype(dtype)
    y = f(tg.Parameter(x))
    assert y.requires_grad
    assert_allclose(y.data, f(x), rtol=4 * np.finfo(dtype).eps, strict=True)
    second = tg.hessian(lambda x: f(x).sum())(x)
    assert second.dtype == dtype
    assert np.isfinite(second).all()


@pytest.mark.slow
@pytest.mark.parametrize("call", [*CALLS, "tg.softplus(x) * tg.logsumexp(tg.log_sigmoid(x))"])
def test_second_order_and_every_way_of_running(call):
    f, x = function(call), np.random.default_rng(0).normal(size=X.shape)
    gradcheck(f, x, order=2)
    both = tg.value_and_grad(lambda x: tg.sin(f(x)).sum())
    program = tg.source(both, X)
    assert "tinygrad_rnn" not in program
    namespace = {}
    exec(program, namespace)
    name = program.split("def ")[1].split("(")[0]
    for run in (tg.jit(both, backend="numpy"), tg.jit(both), namespace[name]):
        run(X)
        for actual, expected in zip(run(x), both(x), strict=True):
            assert_allclose(actual, expected, atol=1e-12)
    assert_allclose(tg.jit(f)(x), f(x), atol=1e-12)
    loss = f(tg.Parameter(x, name="x")).sum()
    assert "its own rule" not in tg.explain(loss)
    assert "U+" not in tg.explain(loss, latex=True)


@dtypes
@pytest.mark.parametrize(
    ("f", "level"),
    [(np.std, 0.1), (np.std, 800.1), (np.linalg.norm, 0), (lambda x: np.linalg.norm(x, 3), 0)],
)
def test_the_slope_at_the_kink_is_0(f, level, dtype):
    x = np.full(7, level, dtype)
    value, gradient = tg.value_and_grad(f)(x)
    assert (value, gradient.any(), tg.hessian(f)(x).any()) == (0, False, False)


@pytest.mark.parametrize(
    ("unit", "dtype"), [(1e-30, np.float32), (1e30, np.float32), (1e-200, float), (1e200, float)]
)
def test_a_norm_is_right_where_its_squares_vanish_or_overflow(unit, dtype):
    value, gradient = tg.value_and_grad(tg.linalg.norm)(np.array([3 * unit, -4 * unit], dtype))
    assert_allclose([value, *gradient], [5 * unit, 0.6, -0.8], rtol=1e-6)


@pytest.mark.parametrize(
    "f", [lambda x: tg.tile(x, 1), lambda x: tg.repeat(x, 1), lambda x: tg.roll(x, 0)]
)
def test_what_numpy_copies_is_a_copy(f):
    x = np.zeros(2)
    f(x)[0] = 1
    assert not x.any()


@pytest.mark.parametrize(
    "view", [np.flip, lambda a: np.einsum("ij->ji", a), lambda a: np.einsum("ii->i", a)]
)
def test_what_numpy_views_is_a_view_under_jit_too(view):
    def f(x):
        a = x * 2
        view(a)[0] = 7
        return a

    x = np.arange(4.0).reshape(2, 2)
    assert_array_equal(tg.jit(f, backend="numpy")(x), f(x))


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize(
    "unused",
    [
        lambda x, i: tg.take_along_axis(x, i[:, None], axis=1),
        lambda x, i: tg.cross_entropy(x, i, reduction="none"),
    ],
)
def test_an_index_out_of_range_fails_under_jit_even_if_nothing_reads_the_result(unused, backend):
    fast = tg.jit(lambda x, i: (unused(x, i), x)[1], backend=backend)
    fast(X, np.array([0, 1]))
    with pytest.raises((IndexError, ValueError), match="3"):
        fast(X, np.array([0, 3]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("np.sum(x, 0, np.float32)", "sum does not take `dtype`.*astype"),
        ("np.cumsum(x, 0, int)", "`dtype`"),
        ("np.max(x, 0, np.zeros(3))", "`out`"),
        ("np.var(x, where=X > 0)", "`where`"),
        ("np.std(x, mean=X.mean())", "`mean`"),
        ("np.std(x, correction=1)", "Write `ddof=`"),
        ("np.log1p(x, where=X > 0)", "`where`"),
        ("np.hstack([x, x], dtype=int)", "dtype"),
        ("np.vstack([x, x[0, :2]])", "same number of columns"),
        ("np.pad(x, 1, 'mean')", "mode='mean'"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", "reflect_type"),
        ("np.pad(x, 1, 'edge', constant_values=1)", "`constant_values` only with"),
        ("np.pad(x, 1, constant_values=x[0, 0])", "`constant_values` is a setting"),
        ("np.pad(x, -1)", "`pad_width` must be at least 0"),
        ("np.pad(x, (1, 1, 2, 2))", "a pair for each axis"),
        ("np.tile(x, 1.5)", "`reps` must hold whole numbers"),
        ("np.repeat(x, [1, 2], axis=1)", "one for each place"),
        ("np.linalg.norm(x, 2)", "no ord=2 over 2 axes"),
        ("np.linalg.norm(x, 'nuc')", "no ord='nuc'"),
        ("np.linalg.norm(x[0], x[1, 1])", "`ord` is a setting"),
        ("np.linalg.norm(x[0], 0)", "no ord=0"),
        ("tg.cross_entropy(x, [0, 1], reduction='max')", "reduction must be"),
        ("x.sum(dim=1)", "Write `axis=`"),
        ("x.mean(1, keepdim=True)", "Write `keepdims=`"),
        ("x.squeeze(dim=0)", "Write `axis=`"),
        ("x.var(unbiased=False)", "Write `ddof=`"),
        ("tg.softmax(x, dim=1)", "Write `axis=`"),
        ("x.flatten(1)", r"reshape\(len\(t\), -1\)"),
    ],
)
def test_an_argument_that_cannot_work_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(call)(tg.Parameter(X))


def test_pytorchs_methods_say_what_to_write():
    t = tg.Parameter(X)
    with pytest.raises(AttributeError, match=r"no \.tanh\. Write tg\.tanh\(t\)"):
        t.tanh()
    with pytest.raises(AttributeError, match=r"Write t\.data"):
        t.detach().numpy()
    assert [name for name in METHODS if hasattr(t, name) or name in dir(t)] == []
    advised = {part.split("(")[0] for text in METHODS.values() for part in text.split("tg.")[1:]}
    assert {name.split(".")[0] for name in advised} <= set(tg.__all__)


def test_pytorchs_usual_functions_say_what_to_write():
    with pytest.raises(AttributeError, match=r"'cat'\. Write tg\.concat\(parts, axis=axis\)\.$"):
        tg.cat([X, X])
    with pytest.raises(AttributeError, match=r"Write np\.zeros"):
        tg.zeros(3)
    with pytest.raises(AttributeError, match=r"has no attribute 'unheard_of'$"):
        tg.unheard_of()
    assert [name for name in FUNCTIONS if hasattr(tg, name)] == []


def test_an_lstm_in_plain_numpy_needs_no_change():
    """This is the style of HIPS autograd: a dict of weights, and NumPy's functions throughout."""

    def affine(W, *parts):
        return np.dot(np.hstack((*parts, np.ones((len(parts[0]), 1)))), W)

    def loss(weights, xs):
        h, c = (np.repeat(weights[name], xs.shape[1], axis=0) for name in ("h", "c"))
        total = 0.0
        for x in xs:
            scores = affine(weights["out"], h)
            total -= np.sum(x * (scores - tg.logsumexp(scores, axis=1, keepdims=True)))
            *gates, candidate = np.split(np.tanh(affine(weights["W"], x, h)), 4, axis=1)
            f, i, o = ((gate + 1) / 2 for gate in gates)
            c = f * c + i * candidate
            h = o * np.tanh(c)
        return total

    rng = np.random.default_rng(0)
    shapes = {"h": (1, 2), "c": (1, 2), "W": (6, 8), "out": (3, 3)}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    xs = np.eye(3)[rng.integers(3, size=(3, 2))]
    gradcheck(lambda weights: loss(weights, xs), weights)
    expected = tg.grad(loss)(weights, xs)
    for name, gradient in tg.jit(tg.grad(loss), backend="numpy")(weights, xs).items():
        assert_allclose(gradient, expected[name], atol=1e-12)
