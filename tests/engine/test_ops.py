"""Values and edge cases. The rules themselves are checked in tests/testing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg


def slope(f, x):
    return tg.grad(lambda x: f(x).sum())(x)


def test_powers_at_zero():
    assert slope(lambda x: x**0, 0.0) == 0
    assert_array_equal(slope(lambda x: x ** np.array([0.0, 2.0]), [0.0, 3.0]), [0, 6])
    assert slope(lambda b: np.array([0.0, 2.0]) ** b, 1.0) == pytest.approx(1.386294, abs=5e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saturated_activations_are_flat_and_silent(dtype):
    x = np.array([-1000, 0, 1000], dtype)
    assert_array_equal(tg.sigmoid(x), [0, 0.5, 1])
    assert_array_equal(slope(tg.sigmoid, x), [0, 0.25, 0])
    assert_array_equal(slope(tg.tanh, x), [0, 1, 0])
    assert_allclose(tg.sigmoid(dtype(-50)), np.exp(-50), rtol=1e-6)


def test_ties_share_the_gradient():
    assert slope(lambda x: tg.stack([x, x]).max(), 2.0) == 1
    assert slope(lambda x: tg.maximum(x, x) + tg.minimum(x, x), 2.0) == 2


def test_cross_entropy_of_extreme_logits():
    assert tg.cross_entropy(tg.Tensor([1000.0, 0.0]), 1).item() == 1000
    loss, gradient = tg.value_and_grad(tg.cross_entropy)([0.0, -np.inf, 0.0], 0)
    assert_allclose(loss, np.log(2))
    assert_array_equal(gradient, [-0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("targets", "error", "message"),
    [
        ([0, -1], ValueError, "class -1 is outside 0 to 2"),
        ([3, 0], ValueError, "class 3 is outside 0 to 2"),
        ([0.0, 1.0], TypeError, "whole class numbers"),
        ([0, 1, 2], ValueError, r"targets must be \(2,\)"),
    ],
)
def test_cross_entropy_refuses_bad_classes(targets, error, message):
    with pytest.raises(error, match=rf"cross_entropy of scores \(2, 3\).*{message}"):
        tg.cross_entropy(tg.Parameter(np.zeros((2, 3)), name="scores"), targets)


def test_ignored_targets_count_for_nothing():
    both = tg.value_and_grad(tg.cross_entropy)
    loss, gradient = both([[0.0, 0.0], [5.0, 1.0]], [0, -100], ignore_index=-100)
    assert_allclose(loss, np.log(2))
    assert_array_equal(gradient, [[-0.5, 0.5], [0, 0]])
    loss, gradient = both([[0.0, 0.0], [5.0, np.nan]], [1, 1], ignore_index=1)
    assert loss == 0
    assert_array_equal(gradient, np.zeros((2, 2)))


def test_mse_loss_does_not_broadcast():
    assert tg.mse_loss(tg.Tensor([1.0, 2.0]), [0.0, 0.0]).item() == 2.5
    with pytest.raises(ValueError, match=r"\(2, 1\) and \(2,\)"):
        tg.mse_loss(tg.Tensor(np.ones((2, 1))), np.ones(2))


@given(
    hnp.arrays(float, hnp.array_shapes(max_dims=2), elements=st.floats(-20, 20)),
    st.data(),
)
def test_the_gradient_of_cross_entropy_is_softmax_minus_one_hot(logits, data):
    classes = logits.shape[-1]
    targets = data.draw(hnp.arrays(int, logits.shape[:-1], elements=st.integers(0, classes - 1)))
    softmax = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    gradient = tg.grad(tg.cross_entropy)(logits, targets)
    assert_allclose(gradient * targets.size, softmax - np.eye(classes)[targets], atol=1e-12)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 0.5,
        lambda x: x * np.sqrt(2),
        lambda x: np.sqrt(2) * x,
        lambda x: x**2 + 2**x,
        lambda x: tg.relu(x).mean(),
        lambda x: tg.where(x > 1, x, 0.0).max(),
        lambda x: tg.cross_entropy(tg.sigmoid(x), 1),
        lambda x: tg.log_softmax(x)[[0, 0]],
    ],
)
def test_float32_stays_float32(f):
    x = tg.Parameter([1.0, 2.0], dtype=np.float32)
    y = f(x)
    y.sum().backward()
    assert y.dtype == y.grad.dtype == x.grad.dtype == np.float32


def test_an_op_on_arrays_returns_an_array():
    assert type(tg.linear(np.ones(2), np.eye(2))) is np.ndarray
    assert type(tg.softmax([1.0, 2.0])) is np.ndarray


def test_settings_and_values_may_be_spelled_either_way():
    x = tg.Tensor([[1.0, 2.0], [3.0, 5.0]])
    assert_array_equal(tg.softmax(x, 0).data, tg.softmax(x, axis=0).data)
    assert_array_equal(tg.linear(x, W=x, b=x[0]).data, tg.linear(x, x, x[0]).data)


def test_split_and_transpose_mean_what_they_do_in_numpy():
    a = np.arange(24.0).reshape(2, 3, 4)
    x = tg.Tensor(a)
    for sections in (2, [1, 3]):
        for ours, numpys in zip(tg.split(x, sections, -1), np.split(a, sections, -1), strict=True):
            assert_array_equal(ours.data, numpys)
    assert_array_equal(x.transpose(1, 0, 2).data, a.transpose(1, 0, 2))
    assert x.transpose().shape == x.T.shape == (4, 3, 2)
    assert_array_equal(x.max(axis=1).data, a.max(axis=1))


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda W, x: W @ x, ValueError, r"matmul of W \(4, 3\), x \(5,\).*\.T"),
        (lambda W, x: W * x, ValueError, r"hadamard of W \(4, 3\), x \(5,\).*use @"),
        (lambda W, x: tg.linear(x, W), ValueError, r"linear of x \(5,\), W \(4, 3\).*outputs"),
        (lambda W, x: tg.concat([W, x]), ValueError, r"concat of W \(4, 3\), x \(5,\).*axis=-1"),
        (lambda W, x: tg.concat(x, x), TypeError, r"concat\(\[a, b\]"),
        (lambda W, x: tg.split(x, 2), ValueError, r"split of x \(5,\).*2 equal parts"),
        (lambda W, x: x[7], IndexError, r"x \(5,\).*7 is out of bounds"),
        (lambda W, x: x.sum(axis=2), ValueError, r"sum of x \(5,\).*axis 2"),
        (lambda W, x: tg.softmax(W, axis=x), TypeError, "`axis` is a setting"),
        (lambda W, x: tg.tanh(W, x), TypeError, "tanh takes 1 value"),
    ],
)
def test_errors_speak_in_the_users_terms(f, error, message):
    with pytest.raises(error, match=message):
        f(tg.Parameter(np.ones((4, 3)), name="W"), tg.Tensor(np.ones(5), name="x"))


def test_a_users_op_gets_its_settings_and_their_defaults_in_its_rule():
    @tg.primitive(lambda g, y, x, leak: g * tg.where(x > 0, 1, leak))
    def leaky(x, *, leak=0.1):
        return np.where(x > 0, x, leak * x)

    assert_allclose(slope(leaky, [-1.0, 1.0]), [0.1, 1])
    assert_allclose(slope(lambda x: leaky(x, leak=0.3), [-1.0, 1.0]), [0.3, 1])


def test_a_missing_rule_is_refused_when_the_op_is_declared():
    with pytest.raises(TypeError, match="needs 2 backward rule"):
        tg.primitive(lambda g, y, a, b: g)(lambda a, b: a + b)
