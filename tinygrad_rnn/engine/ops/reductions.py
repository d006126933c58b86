"""Ops that combine the elements along an axis."""

from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import astype, exp, where
from tinygrad_rnn.engine.ops.shapes import broadcast_to
from tinygrad_rnn.engine.primitive import primitive

Axis: TypeAlias = int | tuple[int, ...] | None


def _spread(reduced: Value, x: Value, axis: Axis) -> Value:
    """Repeat a reduced value along the axes that it lost."""
    if axis is not None and x.ndim:  # NumPy lets a single number be reduced along axis 0
        axes = normalize_axis_tuple(axis, x.ndim)
        reduced = reduced.reshape(tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
    return broadcast_to(reduced, shape=x.shape)


@primitive(lambda g, y, x, axis, keepdims: _spread(g, x, axis))
def sum(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    return np.sum(x, axis=axis, keepdims=keepdims)


def _count(x: Value, y: Value) -> int:
    """How many elements of `x` went into each one of `y`."""
    return int(np.size(x) // (np.size(y) or 1))


@primitive(lambda g, y, x, axis, keepdims: _spread(g / (_count(x, y) or 1), x, axis))
def mean(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    total = np.sum(x, axis=axis, keepdims=keepdims)
    return total / _count(x, total)


def _extreme_rule(g: Value, y: Value, x: Value, axis: Axis, keepdims: bool) -> Value:
    winners = x == _spread(y, x, axis)
    ties = astype(sum(winners, axis=axis, keepdims=keepdims), dtype=g.dtype)  # they share it
    return where(winners, _spread(g / ties, x, axis), 0)


@primitive(_extreme_rule)
def max(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    return np.max(x, axis=axis, keepdims=keepdims)


@primitive(_extreme_rule)
def min(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Value:
    return np.min(x, axis=axis, keepdims=keepdims)


def _shifted(x: Value, axis: Axis) -> Value:
    # Softmax ignores a common shift, and with the largest score at 0 no exp can overflow.
    return x - np.max(x, axis=axis, keepdims=True) if np.size(x) else x


@primitive(lambda g, y, x, axis: y * (g - sum(g * y, axis=axis, keepdims=True)))
def softmax(x: Value, *, axis: Axis = -1) -> Value:
    """Scores as probabilities: eˣ / Σ eˣ."""
    e = np.exp(_shifted(x, axis))
    return e / np.sum(e, axis=axis, keepdims=True)


@primitive(lambda g, y, x, axis: g - exp(y) * sum(g, axis=axis, keepdims=True))
def log_softmax(x: Value, *, axis: Axis = -1) -> Value:
    """log(softmax(x)), which stays finite where a probability rounds to 0."""
    x = _shifted(x, axis)
    return x - np.log(np.sum(np.exp(x), axis=axis, keepdims=True)) if np.size(x) else x
