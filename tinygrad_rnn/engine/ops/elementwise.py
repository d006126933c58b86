"""Ops that treat each element by itself. Their rule is `g` times the slope."""

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.logic import sign
from tinygrad_rnn.engine.primitive import primitive

BROADCAST = "Counted from the right, each axis must match or be 1; reshape or transpose one side."


@primitive(lambda g, y, a, b: g, lambda g, y, a, b: g, hint=BROADCAST)
def add(a: Value, b: Value) -> Value:
    return a + b


@primitive(lambda g, y, a, b: g, lambda g, y, a, b: -g, hint=BROADCAST)
def subtract(a: Value, b: Value) -> Value:
    return a - b


@primitive(lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b, hint=BROADCAST)
def divide(a: Value, b: Value) -> Value:
    return a / b


@primitive(lambda g, y, x: -g)
def negative(x: Value) -> Value:
    return -x


def _power_base_rule(g: Value, y: Value, x: Value, p: Value) -> Value:
    # x⁰ is flat even at x = 0, where p xᵖ⁻¹ would give 0 · ∞.
    if isinstance(p, int | float):
        return g * 0 if p == 0 else g * p * x ** (p - 1)
    return g * p * where((x == 0) & (p == 0), 1, x) ** (p - 1.0)


@primitive(_power_base_rule, lambda g, y, x, p: g * y * log(where(x == 0, 1, x)), hint=BROADCAST)
def power(x: Value, p: Value) -> Value:
    return x**p


@primitive(lambda g, y, x: g * y, needs_floats=True)
def exp(x: Value) -> Value:
    """eˣ.

    >>> tg.exp([0.0, -np.inf])
    array([1., 0.])
    """
    return np.exp(x)


@primitive(lambda g, y, x: g / x, needs_floats=True)
def log(x: Value) -> Value:
    """The natural logarithm.

    >>> tg.grad(tg.log)(4.0)
    array(0.25)
    """
    return np.log(x)


@primitive(lambda g, y, x: g / (2 * y), needs_floats=True)
def sqrt(x: Value) -> Value:
    """The square root.

    >>> tg.sqrt([4.0, 9.0])
    array([2., 3.])
    """
    return np.sqrt(x)


@primitive(lambda g, y, x: g * cos(x), needs_floats=True)
def sin(x: Value) -> Value:
    """The sine of an angle in radians.

    >>> tg.grad(tg.sin)(0.0)
    array(1.)
    """
    return np.sin(x)


@primitive(lambda g, y, x: -g * sin(x), needs_floats=True)
def cos(x: Value) -> Value:
    """The cosine of an angle in radians.

    >>> tg.cos([0.0, np.pi])
    array([ 1., -1.])
    """
    return np.cos(x)


@primitive(lambda g, y, x: g * sign(x))
def abs(x: Value) -> Value:
    """The absolute value. Its slope at 0 counts as 0.

    >>> tg.abs([-2.0, 3.0])
    array([2., 3.])
    """
    return np.abs(x)


@primitive(lambda g, y, x: where(x <= 0, 0, g))  # A NaN fails the test, so it gets g.
def relu(x: Value) -> Value:
    """max(x, 0), the rectified linear unit. Its slope at 0 counts as 0.

    >>> tg.relu([-2.0, 3.0])
    array([0., 3.])
    """
    return np.maximum(x, 0)


def _share_of_larger(g: Value, mine: Value, other: Value) -> Value:
    """The larger input gets g, and equal inputs get half each. Beside a NaN, both get g."""
    return where(mine == other, g / 2, where(mine < other, 0, g))


@primitive(
    lambda g, y, a, b: _share_of_larger(g, a, b),
    lambda g, y, a, b: _share_of_larger(g, b, a),
    hint=BROADCAST,
)
def maximum(a: Value, b: Value) -> Value:
    """The larger of each pair of elements.

    >>> tg.maximum([1.0, 5.0], 3.0)
    array([3., 5.])
    """
    return np.maximum(a, b)


@primitive(
    lambda g, y, a, b: _share_of_larger(g, b, a),
    lambda g, y, a, b: _share_of_larger(g, a, b),
    hint=BROADCAST,
)
def minimum(a: Value, b: Value) -> Value:
    """The smaller of each pair of elements.

    >>> tg.minimum([1.0, 5.0], 3.0)
    array([1., 3.])
    """
    return np.minimum(a, b)


@primitive(
    None,
    lambda g, y, condition, a, b: where(condition, g, 0),
    lambda g, y, condition, a, b: where(condition, 0, g),
    hint=BROADCAST,
)
def where(condition: Value, a: Value, b: Value) -> Value:
    """`a` where the condition holds, and `b` elsewhere.

    >>> tg.where([True, False], 1.0, [5.0, 6.0])
    array([1., 6.])
    """
    return np.where(condition, a, b)


@primitive(lambda g, y, x, dtype: g)
def astype(x: Value, *, dtype: DTypeLike) -> Value:
    return np.asarray(x, dtype=dtype)


@primitive(lambda g, y, x: g)
def identity(x: Value) -> Value:
    """The same value as a node of its own."""
    return x[...]


# The slope is eˣ. Written as y + 1, it would round to 0 long before eˣ does.
@primitive(lambda g, y, x: g * exp(x), needs_floats=True)
def expm1(x: Value) -> Value:
    """eˣ − 1, which keeps its digits near 0.

    >>> tg.expm1([1e-20])
    array([1.e-20])
    """
    return np.expm1(x)


@primitive(lambda g, y, x: g / (1 + x), needs_floats=True)
def log1p(x: Value) -> Value:
    """log(1 + x), which keeps its digits near 0.

    >>> tg.log1p([1e-20])
    array([1.e-20])
    """
    return np.log1p(x)


def clip(x: Value, min: Value = None, max: Value = None) -> Value:
    """`x`, held between two bounds.

    >>> tg.clip([-5.0, 0.5, 5.0], 0, 1)
    array([0. , 0.5, 1. ])
    """
    if min is not None:
        x = maximum(x, min)
    if max is not None:
        x = minimum(x, max)
    return x
