"""Places: where values will lie, before there is any memory for them.

A place is a NumPy view into an array that is never filled, so NumPy does the arithmetic of strides
and no place can reach outside its array. That array is the place's owner.

A place in a loop is the one of step 0. If it is a row of a sequence, it moves on at every step.
"""

from __future__ import annotations

from math import ceil, prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tinygrad_rnn.compiler.native.instructions import LINE
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.indexing import Pattern

_LARGE = 2**16  # In bytes.
_unfilled: WeakValueDictionary[int, Array] = WeakValueDictionary()  # By size.


class _SharedBytes:
    """Large owners of one size all lie over the same bytes, as none of them is ever filled."""

    def __init__(self, size: int) -> None:
        self.array = _unfilled.setdefault(size, np.empty(size, np.uint8))
        self.__array_interface__ = self.array.__array_interface__


def _new_owner(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = prod(shape) * dtype.itemsize
    if size < _LARGE:
        return np.empty(shape, dtype)
    return np.asarray(_SharedBytes(size)).view(dtype).reshape(shape)


class MovingPlace(np.ndarray[Any, Any]):
    """A place that lies `step` bytes further on at each step of a loop, and so do its views."""

    step: int

    def __array_finalize__(self, source: Any) -> None:
        self.step = step_of(source)


def step_of(place: Array) -> int:
    return place.step if type(place) is MovingPlace else 0


def moving(place: Array, step: int) -> Array:
    if step == step_of(place):
        return place
    moved = place.view(MovingPlace)
    moved.step = step
    return moved


def row_of(sequence: Array) -> Array:
    return moving(sequence[0, ...], sequence.strides[0])


def at_all_steps(place: Array, steps: int) -> Array:
    """The sequence whose rows a moving place goes through."""
    return as_strided(place, (steps, *place.shape), (step_of(place), *place.strides))


def at_step(place: Array, t: int) -> Array:
    """Where a moving place is at step `t`."""
    return as_strided(place, (2, *place.shape), (t * step_of(place), *place.strides))[1, ...]


def row_pitch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """The best distance between a matrix's rows: whole cache lines, but no larger multiple of four,
    which would put a column's lines into the same few sets of the cache."""
    lines = ceil(shape[-1] * dtype.itemsize / LINE)
    if lines % 4 == 0 and lines > 4:
        lines += 1
    return lines * LINE


def new_place(shape: tuple[int, ...], dtype: np.dtype[Any], *, padded: bool = False) -> Array:
    if padded and len(shape) >= 2 and shape[-1] >= 16 and prod(shape) >= 4096:
        pitch = row_pitch(shape, dtype) // dtype.itemsize
        return _new_owner((*shape[:-1], pitch), dtype)[..., : shape[-1]]
    return _new_owner(shape, dtype)


def owner(place: Array) -> Array:
    """The array that a view looks into."""
    while place.base is not None and not isinstance(place.base, _SharedBytes):
        place = place.base
    return place


def address(place: Array) -> int:
    return place.ctypes.data


def same_place(a: Array, b: Array) -> bool:
    if a is b:
        return True
    if owner(a) is not owner(b) or step_of(a) != step_of(b):
        return False
    return address(a) == address(b) and a.squeeze().strides == b.squeeze().strides


def has_adjacent_rows(place: Array) -> bool:
    return not place.ndim or place.shape[-1] == 1 or place.strides[-1] == place.itemsize


def reshaped(place: Array, shape: tuple[int, ...]) -> Array | None:
    try:
        return place.reshape(shape, copy=False)
    except ValueError:
        return None


def part_of(place: Array, pattern: Pattern) -> Array:
    """`place[pattern]`. With `...`, even a single element comes as a view."""
    return place[pattern if ... in pattern else (*pattern, ...)]
