"""More of NumPy's functions that move or copy elements. NumPy's manual describes each.

As in `shapes`, a rule moves the gradient back, and the gradients of an element's copies add up.
Each forward function is written in indexing, reshaping and joining, which the compiler knows.
"""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from tinygrad_rnn.engine.details.settings import counts, whole_numbers
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.indexing import ARRAY, SparseGradient
from tinygrad_rnn.engine.ops.reductions import Axis, sum
from tinygrad_rnn.engine.ops.shapes import along, reshape
from tinygrad_rnn.engine.primitive import primitive


def flip(x: Value, axis: Axis = None) -> Value:
    """The elements in reverse order along an axis, or along all.

    >>> tg.flip([1, 2, 3])
    array([3, 2, 1])
    """
    if getattr(x, "stands_for_array", False):
        return _flip.forward(x, axis=axis)  # Under `tg.jit`, this gives a view, as NumPy does.
    return _flip(x, axis=axis)


@primitive(lambda g, y, x, axis: _flip(g, axis=axis))
def _flip(x: Value, *, axis: Axis = None) -> Value:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1) if i in axes else slice(None) for i in range(x.ndim))]


def roll(x: Value, shift: ArrayLike, axis: Axis = None) -> Value:
    """Move the elements along an axis. Those that leave at one end come back at the other.

    >>> tg.roll([1, 2, 3], 1)
    array([3, 1, 2])
    """
    if axis is not None:
        axis = whole_numbers(axis, "axis", "roll")
    return _roll(x, shift=whole_numbers(shift, "shift", "roll"), axis=axis)


@primitive(lambda g, y, x, shift, axis: roll(g, np.negative(shift), axis))
def _roll(x: Value, *, shift: Any, axis: Axis) -> Value:
    y = x
    if axis is None:
        y, axis = np.reshape(x, np.size(x)), 0
    pairs: Iterable[Any] = np.broadcast(shift, axis)
    for distance, each in pairs:
        each = normalize_axis_index(each, y.ndim)
        cut = int(-distance % max(y.shape[each], 1))
        end, start = along(each, y.ndim, slice(cut, None)), along(each, y.ndim, slice(cut))
        y = np.concatenate([y[end], y[start]], axis=each)
    return np.reshape(y, np.shape(x))


def tile(x: Value, reps: ArrayLike) -> Value:
    """Whole copies of `x` side by side: `reps` says how many along each axis.

    >>> tg.tile([1, 2], 2)
    array([1, 2, 1, 2])
    """
    return _tile(x, reps=counts(reps, "reps", "tile"))


def _tiling(shape: tuple[int, ...], reps: Any) -> list[tuple[int, int]]:
    """For each axis of the result, the number of copies and the length of one copy."""
    copies = np.ravel(reps).tolist()
    missing = len(copies) - len(shape)
    copies = [1] * max(-missing, 0) + copies
    lengths = [1] * max(missing, 0) + list(shape)
    return list(zip(copies, lengths, strict=True))


def _tile_rule(g: Value, y: Value, x: Value, reps: Any) -> Value:
    by_copy = reshape(g, shape=tuple(n for pair in _tiling(x.shape, reps) for n in pair))
    return sum(by_copy, axis=tuple(range(0, by_copy.ndim, 2))).reshape(x.shape)


@primitive(_tile_rule)
def _tile(x: Value, *, reps: Any) -> Value:
    tiling = _tiling(np.shape(x), reps)
    one_copy = np.reshape(x, [n for _, length in tiling for n in (1, length)])
    by_copy = np.broadcast_to(one_copy, [n for pair in tiling for n in pair]).copy()
    return np.reshape(by_copy, [prod(pair) for pair in tiling])


def repeat(x: Value, repeats: ArrayLike, axis: int | None = None) -> Value:
    """Each element several times in a row. `repeats` is one count, or a count for each.

    >>> tg.repeat([1, 2], 2)
    array([1, 1, 2, 2])
    """
    x, axis = _flattened_if_no_axis(x, axis)
    return _repeat(x, repeats=counts(repeats, "repeats", "repeat"), axis=axis)


def _flattened_if_no_axis(x: Value, axis: int | None) -> tuple[Value, int]:
    if axis is None and np.ndim(x) != 1:
        x = reshape(x, shape=(np.size(x),))
    return x, axis or 0


def _repeat_rule(g: Value, y: Value, x: Value, repeats: Any, axis: int) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if isinstance(repeats, int):
        by_copy = reshape(g, shape=(*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]))
        return sum(by_copy, axis=axis + 1)
    sources = np.repeat(np.arange(x.shape[axis]), repeats)
    return SparseGradient(g, along(axis, x.ndim, ARRAY), (sources,))


@primitive(_repeat_rule, hint="Give one count, or one for each place along the axis.")
def _repeat(x: Value, *, repeats: Any, axis: int) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if not isinstance(repeats, int):
        return x[along(axis, x.ndim, np.repeat(np.arange(x.shape[axis]), repeats))]
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    by_copy = np.broadcast_to(np.expand_dims(x, axis + 1), (*before, length, repeats, *after))
    return np.reshape(by_copy.copy(), (*before, length * repeats, *after))


def take_along_axis(x: Value, indices: Value, axis: int | None = -1) -> Value:
    """From each row along an axis, the elements at that row's own indices: PyTorch's `gather`.

    >>> tg.take_along_axis([[1, 2], [3, 4]], [[1], [0]], axis=1)
    array([[2],
           [3]])
    """
    x, axis = _flattened_if_no_axis(x, axis)
    return _take_along_axis(x, indices, axis=axis)


def _take_along_axis_rule(g: Value, y: Value, x: Value, indices: Value, axis: int) -> Value:
    key = list(np.indices(x.shape, sparse=True))
    key[axis] = indices
    return SparseGradient(g, (ARRAY,) * x.ndim, tuple(key))


@primitive(_take_along_axis_rule, None, pure=False)  # It checks that its indices are in range.
def _take_along_axis(x: Value, indices: Value, *, axis: int) -> Value:
    return np.take_along_axis(x, indices, axis=axis)
