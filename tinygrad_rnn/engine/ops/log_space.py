"""Logarithms of sums of exponentials, which stay finite where an exponential would overflow.

Each could be written with `maximum`, `abs` and `exp`, as its forward function is. But those have
kinks that cancel, and their rules would then give a wrong slope at 0 and at ties. So each is an op.

An input of −∞ is a mask: it adds nothing to the sum, and it gets the gradient 0.
"""

import numpy as np

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import BROADCAST, subtract
from tinygrad_rnn.engine.ops.essentials import sigmoid, softmax
from tinygrad_rnn.engine.ops.reductions import Axis, unreduce
from tinygrad_rnn.engine.primitive import primitive


@primitive(lambda g, y, x: g * sigmoid(x), needs_floats=True)
def softplus(x: Value) -> Value:
    """log(1 + eˣ), a smooth `relu`.

    >>> tg.softplus([-800.0, 800.0]), tg.grad(tg.softplus)(0.0)
    (array([  0., 800.]), array(0.5))
    """
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@primitive(lambda g, y, x: g * sigmoid(-x), needs_floats=True)
def log_sigmoid(x: Value) -> Value:
    """log(sigmoid(x)), which stays finite where the sigmoid rounds to 0.

    >>> tg.log_sigmoid([-800.0, 800.0])
    array([-800.,    0.])
    """
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


@primitive(*subtract.rules)
def masked_subtract(a: Value, b: Value) -> Value:
    """a − b, but −∞ instead of NaN where both are masked."""
    return a - np.where(np.maximum(a, b) == -np.inf, 0, b)


def _share_of_sum(a: Value, b: Value) -> Value:
    """eᵃ / (eᵃ + eᵇ) = σ(a − b), which is the slope of `logaddexp` by a."""
    if isinstance(b, int | float) and b > -np.inf:
        return sigmoid(a - b)  # `np.where` would turn the number into float64.
    return sigmoid(masked_subtract(a, b))


@primitive(
    lambda g, y, a, b: g * _share_of_sum(a, b),
    lambda g, y, a, b: g * _share_of_sum(b, a),
    hint=BROADCAST,
    needs_floats=True,
)
def logaddexp(a: Value, b: Value) -> Value:
    """log(eᵃ + eᵇ) for each pair of elements.

    >>> tg.logaddexp([0.0, 800.0], -np.inf)
    array([  0., 800.])
    """
    larger = np.maximum(a, b)
    gap = np.minimum(a, b) - np.where(np.isfinite(larger), larger, 0.0)
    return larger + np.log1p(np.exp(-np.abs(gap)))


@primitive(*softmax.rules)
def masked_softmax(x: Value, *, axis: Axis = None) -> Value:
    """The slopes of `logsumexp`: the softmax, but 0 instead of NaN where every score is masked."""
    if np.size(x) == 0:
        return x
    all_masked = np.max(x, axis=axis, keepdims=True) == -np.inf
    return np.where(all_masked, 0, softmax(np.where(all_masked, 0, x), axis=axis))


@primitive(
    lambda g, y, x, axis, keepdims: unreduce(g, x, axis) * masked_softmax(x, axis=axis),
    needs_floats=True,
)
def logsumexp(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    """log Σ eˣ along an axis, or over all the elements.

    >>> tg.logsumexp([[800.0, 0.0], [1.0, -np.inf]], axis=1)
    array([800.,   1.])
    """
    if np.size(x) == 0:
        return np.sum(x, axis=axis, keepdims=keepdims) - np.inf  # An empty sum is 0.
    largest = np.max(x, axis=axis, keepdims=True)
    is_finite = np.isfinite(largest)  # Otherwise the largest score is itself the result.
    gaps = np.where(is_finite, x - np.where(is_finite, largest, 0), 0)
    total = np.sum(np.exp(gaps), axis=axis, keepdims=keepdims)
    return np.reshape(largest, np.shape(total)) + np.log(total)
