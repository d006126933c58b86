"""Ops that treat each element by itself. Their rule is `g` times the slope."""

from typing import Any

import numpy as np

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


@primitive(
    lambda g, y, a, b: g * b,
    lambda g, y, a, b: g * a,
    hint=f"{BROADCAST} For a matrix product use @.",
)
def hadamard(a: Value, b: Value) -> Value:
    """The elementwise product a ⊙ b, also written `a * b`."""
    return a * b


@primitive(lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b, hint=BROADCAST)
def divide(a: Value, b: Value) -> Value:
    return a / b


@primitive(lambda g, y, x: -g)
def negative(x: Value) -> Value:
    return -x


def _power_base_rule(g: Value, y: Value, x: Value, p: Value) -> Value:
    # x⁰ is flat even at x = 0, where p xᵖ⁻¹ would give 0 · ∞.
    if isinstance(p, int | float):
        return g * p * x ** (p - 1) if p else g * 0
    return g * p * where((x == 0) & (p == 0), 1, x) ** (p - 1)


@primitive(_power_base_rule, lambda g, y, x, p: g * y * log(where(x == 0, 1, x)), hint=BROADCAST)
def power(x: Value, p: Value) -> Value:
    return x**p


@primitive(lambda g, y, x: g * y)
def exp(x: Value) -> Value:
    return np.exp(x)


@primitive(lambda g, y, x: g / x)
def log(x: Value) -> Value:
    return np.log(x)


@primitive(lambda g, y, x: g / (2 * y))
def sqrt(x: Value) -> Value:
    return np.sqrt(x)


@primitive(lambda g, y, x: g * cos(x))
def sin(x: Value) -> Value:
    return np.sin(x)


@primitive(lambda g, y, x: -g * sin(x))
def cos(x: Value) -> Value:
    return np.cos(x)


@primitive(lambda g, y, x: g * (1 - y * y))
def tanh(x: Value) -> Value:
    return np.tanh(x)


@primitive(lambda g, y, x: g * y * (1 - y))
def sigmoid(x: Value) -> Value:
    """1 / (1 + e⁻ˣ), without overflow."""
    e = np.exp(np.minimum(x, 40.0))  # from 40 up, the result rounds to 1 anyway
    return e / (1.0 + e)


@primitive(lambda g, y, x: g * sign(x))
def abs(x: Value) -> Value:
    return np.abs(x)


@primitive(lambda g, y, x: where(x > 0, g, 0))
def relu(x: Value) -> Value:
    return np.maximum(x, 0)


def _winner_takes(g: Value, mine: Value, other: Value) -> Value:
    return where(mine == other, g / 2, where(mine > other, g, 0))  # a tie shares it


@primitive(
    lambda g, y, a, b: _winner_takes(g, a, b),
    lambda g, y, a, b: _winner_takes(g, b, a),
    hint=BROADCAST,
)
def maximum(a: Value, b: Value) -> Value:
    return np.maximum(a, b)


@primitive(
    lambda g, y, a, b: _winner_takes(g, b, a),
    lambda g, y, a, b: _winner_takes(g, a, b),
    hint=BROADCAST,
)
def minimum(a: Value, b: Value) -> Value:
    return np.minimum(a, b)


@primitive(
    None,
    lambda g, y, condition, a, b: where(condition, g, 0),
    lambda g, y, condition, a, b: where(condition, 0, g),
    hint=BROADCAST,
)
def where(condition: Value, a: Value, b: Value) -> Value:
    """`a` where the condition holds and `b` elsewhere."""
    return np.where(condition, a, b)


@primitive(lambda g, y, x, dtype: g)
def astype(x: Value, *, dtype: Any) -> Value:
    return np.asarray(x, dtype=dtype)


@primitive(lambda g, y, x: g)
def identity(x: Value) -> Value:
    """The same value as a node of its own."""
    return x[...]


def clip(x: Value, min: Value = None, max: Value = None) -> Value:
    """`x` held between two bounds."""
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)
