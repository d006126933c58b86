"""Ops that combine the elements along an axis."""

from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import astype, exp, where
from tinygrad_rnn.engine.ops.shapes import broadcast_to
from tinygrad_rnn.engine.primitive import primitive

Axis: TypeAlias = int | tuple[int, ...] | None


def unreduce(reduced: Value, x: Value, axis: Axis) -> Value:
    """Repeat a reduced value along the axes that it lost."""
    if axis is not None and x.ndim:  # NumPy lets a single number be reduced along axis 0.
        axes = normalize_axis_tuple(axis, x.ndim)
        reduced = reduced.reshape(tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
    return broadcast_to(reduced, shape=x.shape)


@primitive(lambda g, y, x, axis, keepdims: unreduce(g, x, axis))
def sum(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    """The sum along an axis, or of all the elements.

    >>> tg.sum([[1.0, 2.0], [3.0, 4.0]], axis=0)
    array([4., 6.])
    """
    return np.sum(x, axis=axis, keepdims=keepdims)


def count_per_result(x: Value, y: Value) -> int:
    """How many elements of `x` went into each one of `y`."""
    return int(np.size(x) // (np.size(y) or 1))


@primitive(lambda g, y, x, axis, keepdims: unreduce(g / (count_per_result(x, y) or 1), x, axis))
def mean(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    """The mean along an axis, or of all the elements.

    >>> tg.mean([[1.0, 2.0], [3.0, 4.0]], axis=0)
    array([2., 3.])
    """
    total = np.sum(x, axis=axis, keepdims=keepdims)
    return total / count_per_result(x, total)


def extreme_rule(g: Value, y: Value, x: Value, axis: Axis, keepdims: bool) -> Value:
    """The elements that became the result share g equally. The others get nothing."""
    chosen = (x == unreduce(y, x, axis)) | np.isnan(x)  # A NaN is chosen, but equals nothing.
    count = astype(sum(chosen, axis=axis, keepdims=keepdims), dtype=g.dtype)
    return where(chosen, unreduce(g / count, x, axis), 0)


@primitive(extreme_rule)
def max(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    """The largest element along an axis, or of all.

    >>> tg.grad(tg.max)([1.0, 5.0, 5.0])
    array([0. , 0.5, 0.5])
    """
    return np.max(x, axis=axis, keepdims=keepdims)


@primitive(extreme_rule)
def min(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    """The smallest element along an axis, or of all.

    >>> tg.grad(tg.min)([1.0, 5.0, 5.0])
    array([1., 0., 0.])
    """
    return np.min(x, axis=axis, keepdims=keepdims)


def shifted(x: Value, axis: Axis) -> Value:
    """The scores minus their largest. A common shift cancels in softmax's fraction."""
    if np.size(x) == 0:
        return x
    return x - np.max(x, axis=axis, keepdims=True)


# Here yᵢ = xᵢ − log Σₖ exp(xₖ). The slope of the logarithm by xⱼ is softmax(x)ⱼ = exp(yⱼ), and it
# is a part of every yᵢ. So ∂L/∂xⱼ = gⱼ − exp(yⱼ) Σᵢ gᵢ.


@primitive(lambda g, y, x, axis: g - exp(y) * sum(g, axis=axis, keepdims=True), needs_floats=True)
def log_softmax(x: Value, *, axis: Axis = -1) -> Value:
    """log(softmax(x)), which stays finite where a probability rounds to 0.

    >>> tg.log_softmax([0.0, 800.0])
    array([-800.,    0.])
    """
    if np.size(x) == 0:
        return x
    x = shifted(x, axis)
    return x - np.log(np.sum(np.exp(x), axis=axis, keepdims=True))
