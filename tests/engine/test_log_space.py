"""The ops that work with logarithms: far from 0, at 0, at ties and under masks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg

dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
INF = np.inf


def derivatives(f, x):
    """The value, the slope and the second derivative of an elementwise function."""
    slope = tg.grad(lambda x: f(x).sum())
    return f(x), slope(x), tg.grad(lambda x: slope(x).sum())(x)


@dtypes
@pytest.mark.parametrize(
    ("f", "values", "slopes", "curvature_at_0"),
    [
        (tg.softplus, [0, np.log(2), 800], [0, 0.5, 1], 0.25),
        (tg.log_sigmoid, [-800, -np.log(2), 0], [1, 0.5, 0], -0.25),
        (lambda x: np.logaddexp(0, x), [0, np.log(2), 800], [0, 0.5, 1], 0.25),
        (lambda x: np.logaddexp(x, -x), [800, np.log(2), 800], [-1, 0, 1], 1),
        (lambda x: tg.logsumexp(tg.stack([x, -x]), axis=0), [800, np.log(2), 800], [-1, 0, 1], 1),
    ],
)
def test_at_0_and_at_800_on_either_side(f, values, slopes, curvature_at_0, dtype):
    found = derivatives(f, np.array([-800, 0, 800], dtype))
    assert {x.dtype for x in found} == {np.dtype(dtype)}
    assert_allclose(found, [values, slopes, [0, curvature_at_0, 0]], rtol=2 * np.finfo(dtype).eps)


@dtypes
def test_small_results_keep_their_digits(dtype):
    tiny, x = dtype(1e-20), dtype(-50)
    assert_allclose(derivatives(tg.log1p, tiny), [tiny, 1, -1], rtol=1e-6)
    assert_allclose(derivatives(tg.expm1, tiny), [tiny, 1, 1], rtol=1e-6)
    assert_allclose(derivatives(tg.expm1, x), [-1, np.exp(-50), np.exp(-50)], rtol=1e-6)
    assert_allclose(derivatives(tg.softplus, x), np.exp(-50), rtol=1e-6)
    assert_allclose(derivatives(tg.log_sigmoid, -x), np.exp(-50) * np.array([-1, 1, -1]), rtol=1e-6)
    assert_array_equal(derivatives(tg.expm1, dtype(-800)), [-1, 0, 0])
    assert_allclose(derivatives(tg.log1p, dtype(800)), [np.log(801), 1 / 801, -(801**-2)], 1e-6)


both_sums = pytest.mark.parametrize("f", [tg.logsumexp, lambda x: tg.logaddexp(x[0], x[1])])


@dtypes
@both_sums
@pytest.mark.parametrize("level", [-800, 0, 800])
def test_a_tie_shares_the_gradient_exactly(f, level, dtype):
    x = np.full(2, level, dtype)
    assert_array_equal(tg.grad(f)(x), [0.5, 0.5])
    assert_array_equal(tg.hessian(f)(x), [[0.25, -0.25], [-0.25, 0.25]])


@dtypes
@both_sums
@pytest.mark.parametrize(("x", "gradient"), [([-INF, 800], [0, 1]), ([-INF, -INF], [0, 0])])
def test_a_mask_adds_nothing_and_gets_no_gradient(f, x, gradient, dtype):
    x = np.array(x, dtype)
    assert f(x) == x[1]
    assert_array_equal(tg.grad(f)(x), gradient)
    assert_array_equal(tg.hessian(f)(x), np.zeros((2, 2)))


@both_sums
def test_infinity_and_nan_pass_through(f):
    assert f(np.array([INF, 800])) == f(np.array([INF, INF])) == f(np.array([INF, -INF])) == INF
    with np.errstate(invalid="ignore"):
        value, gradient = tg.value_and_grad(f)(np.array([np.nan, 1]))
    assert np.isnan([value, *gradient]).all()


def test_an_empty_sum_has_the_logarithm_minus_infinity():
    assert_array_equal(tg.logsumexp(np.zeros((2, 0)), axis=1), [-INF, -INF])


def test_small_whole_numbers_do_not_wrap_around():
    x = tg.Tensor(np.array([3, 200], np.uint8))
    for found in (tg.softplus(x), tg.logaddexp(0, x), tg.logaddexp(x, 0), x - tg.log_sigmoid(x)):
        assert_allclose(found.data, np.logaddexp(0, [3, 200]), rtol=1e-6)
