"""Ops that move elements. Their rule moves the gradient back."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.primitive import primitive


@primitive(
    lambda g, y, x, shape: g.reshape(x.shape), hint="The number of elements must not change."
)
def reshape(x: Value, *, shape: int | Sequence[int]) -> Value:
    """The same elements in another shape.

    >>> tg.reshape([1, 2, 3, 4], (2, 2))
    array([[1, 2],
           [3, 4]])
    """
    return np.reshape(x, shape)


def ravel(x: Value, order: str = "C") -> Value:
    """All the elements as one vector: row by row, or column by column for the order "F"."""
    if order not in ("C", "F"):
        raise ValueError(
            f"a Tensor is flattened in the order 'C' or 'F', not {order!r}. To keep its first "
            "axis, write t.reshape(len(t), -1)."
        )
    if order == "F":
        x = transpose(x)
    return reshape(x, shape=(x.size,))


def _transpose_rule(g: Value, y: Value, x: Value, axes: Sequence[int] | None) -> Value:
    if axes is None:
        return g.T
    inverse = np.argsort(normalize_axis_tuple(axes, x.ndim))  # It puts each axis back.
    return g.transpose(*inverse.tolist())


@primitive(_transpose_rule, hint="List every axis once, or use swapaxes to exchange two.")
def transpose(x: Value, *, axes: Sequence[int] | None = None) -> Value:
    """The same elements with the axes in the given order, or else reversed.

    >>> tg.transpose(np.zeros((2, 3))).shape
    (3, 2)
    """
    return np.transpose(x, axes)


def swapaxes(x: Value, axis1: int, axis2: int) -> Value:
    axes = list(range(x.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return transpose(x, axes=tuple(axes))


@primitive(lambda g, y, x, shape: g)
def broadcast_to(x: Value, *, shape: int | Sequence[int]) -> Value:
    """`x`, repeated to fill a larger shape.

    >>> tg.broadcast_to([1, 2], (2, 2))
    array([[1, 2],
           [1, 2]])
    """
    return np.broadcast_to(x, shape)


def along(axis: int, ndim: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis, such as `[:, index]` for axis 1."""
    return (slice(None),) * normalize_axis_index(axis, ndim) + (index,)


@primitive(
    lambda g, y, *parts, axis: [g[along(axis, g.ndim, i)] for i in range(len(parts))],
    hint="To join parts of different lengths, use concat.",
)
def _stack(*parts: Value, axis: int) -> Value:
    return np.stack(parts, axis=axis)


def stack(parts: Iterable[Value], axis: int = 0) -> Value:
    """Join a list of tensors along a new axis.

    >>> tg.stack([np.zeros(3), np.ones(3)]).shape
    (2, 3)
    """
    return _stack(*parts, axis=checked_axis(axis, "stack"))


def checked_axis(axis: Any, op: str) -> int:
    if not isinstance(axis, (int, np.integer)):
        raise TypeError(f"{op} takes a list and an axis, as in {op}([a, b], axis=-1)")
    return int(axis)


def split(x: Value, sections: int | Sequence[int], axis: int = 0) -> list[Value]:
    """Cut `x` into that many equal parts, or at the given positions.

    >>> tg.split(np.arange(4), 2)
    [array([0, 1]), array([2, 3])]
    """
    length = x.shape[normalize_axis_index(axis, x.ndim, f"split of {describe(x)}")]
    if isinstance(sections, int | np.integer):
        if sections < 1 or length % sections:
            raise ValueError(
                f"split of {describe(x)}: axis {axis} has length {length}, which does not "
                f"divide into {sections} equal parts. Check `axis`, or list where to cut."
            )
        sections = [length // sections * i for i in range(1, sections)]
    bounds = zip([0, *sections], [*sections, length], strict=True)
    return [x[along(axis, x.ndim, slice(*bound))] for bound in bounds]
