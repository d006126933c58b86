"""Ops that move elements. Their rule moves the gradient back."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_rnn.engine.graph import Node, Value, describe
from tinygrad_rnn.engine.primitive import primitive


@primitive(
    lambda g, y, x, shape: g.reshape(x.shape), hint="The number of elements must not change."
)
def reshape(x: Value, *, shape: Any) -> Value:
    return np.reshape(x, shape)


def _transpose_rule(g: Value, y: Value, x: Value, axes: Sequence[int] | None) -> Value:
    if axes is None:
        return g.T
    return g.transpose(*np.argsort(normalize_axis_tuple(axes, x.ndim)).tolist())


@primitive(_transpose_rule, hint="List every axis once, or use swapaxes to exchange two.")
def transpose(x: Value, *, axes: Sequence[int] | None = None) -> Value:
    return np.transpose(x, axes)


def swapaxes(x: Value, axis1: int, axis2: int) -> Value:
    axes = list(range(x.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return transpose(x, axes=tuple(axes))


@primitive(lambda g, y, x, shape: g)
def broadcast_to(x: Value, *, shape: Any) -> Value:
    return np.broadcast_to(x, shape)


def _along(axis: int, ndim: int, index: int | slice) -> tuple[int | slice, ...]:
    return (slice(None),) * normalize_axis_index(axis, ndim) + (index,)


def _concat_rule(g: Value, y: Value, *parts: Value, axis: int) -> list[Value]:
    before, gradients, end = (slice(None),) * (axis % g.ndim), [], 0
    for part in parts:
        start, end = end, end + part.shape[axis]
        gradients.append(g[(*before, slice(start, end))])
    return gradients


@primitive(_concat_rule, hint="All other axes must match; to join features, pass axis=-1.")
def _concat(*parts: Value, axis: int) -> Value:
    return np.concatenate(parts, axis=axis)


@primitive(
    lambda g, y, *parts, axis: [g[_along(axis, g.ndim, i)] for i in range(len(parts))],
    hint="To join parts of different lengths, use concat.",
)
def _stack(*parts: Value, axis: int) -> Value:
    return np.stack(parts, axis=axis)


def concat(parts: Iterable[Value], axis: int = 0) -> Value:
    """Join a list of tensors along an axis that they have."""
    return _concat(*parts, axis=_whole_number(axis, "concat"))


def stack(parts: Iterable[Value], axis: int = 0) -> Value:
    """Join a list of tensors along a new axis."""
    return _stack(*parts, axis=_whole_number(axis, "stack"))


def _whole_number(axis: Any, op: str) -> int:
    if not isinstance(axis, (int, np.integer)):
        raise TypeError(f"{op} takes a list and an axis, as in {op}([a, b], axis=-1)")
    return int(axis)


def split(x: Value, sections: int | Sequence[int], axis: int = 0) -> list[Value]:
    """Cut `x` into that many equal parts, or at the given positions."""
    length = x.shape[normalize_axis_index(axis, x.ndim, f"split of {describe(x)}")]
    if isinstance(sections, int | np.integer):
        if sections < 1 or length % sections:
            raise ValueError(
                f"split of {describe(x)}: axis {axis} has length {length}, which does not "
                f"divide into {sections} equal parts. Check `axis`, or list where to cut."
            )
        sections = [length // sections * i for i in range(1, sections)]
    bounds = zip([0, *sections], [*sections, length], strict=True)
    return [x[_along(axis, x.ndim, slice(*bound))] for bound in bounds]


# Indexing. An index is kept in two parts: its arrays, which are values like any other, and a
# pattern that holds the rest, with ARRAY in each array's place.
ARRAY = "array"
Pattern = tuple[Any, ...]


class Piece(NamedTuple):
    """A gradient that is zero except at an index.

    Filling in the zeros for every `x[t]` of a loop would take time quadratic in its length, so
    the reverse pass collects the pieces and calls `merge` once.
    """

    gradient: Value
    pattern: Pattern
    indices: tuple[Value, ...]


def fill(pattern: Pattern, indices: Iterable[Value]) -> Pattern:
    """The whole index again."""
    arrays = iter(indices)
    return tuple([next(arrays) if part == ARRAY else part for part in pattern])


@primitive(lambda g, y, x, *indices, pattern: [Piece(g, pattern, indices), *[None] * len(indices)])
def getitem(x: Value, *indices: Value, pattern: Pattern) -> Value:
    return x[fill(pattern, indices)]


def index(x: Value, key: Any) -> Value:
    """`x[key]`, for any key that NumPy takes."""
    pattern, indices = [], []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, Node | np.ndarray | Sequence):
            indices.append(np.zeros(0, int) if isinstance(part, list) and not part else part)
            part = ARRAY
        elif isinstance(part, slice):
            bounds = (part.start, part.stop, part.step)
            part = slice(*[b.item() if hasattr(b, "item") else b for b in bounds])
        pattern.append(part)
    return getitem(x, *indices, pattern=tuple(pattern))


def pieces_in(args: Sequence[Value], patterns: Sequence[Pattern]) -> list[Piece]:
    """Regroup the arguments of `scatter`: each gradient is followed by its index arrays."""
    rest = iter(args)
    return [
        Piece(next(rest), p, tuple([next(rest) for _ in range(p.count(ARRAY))])) for p in patterns
    ]


def _scatter_rule(g: Value, y: Value, *args: Value, patterns: Any, shape: Any) -> list[Value]:
    gradients = []
    for _, pattern, indices in pieces_in(args, patterns):
        gradients += [getitem(g, *indices, pattern=pattern), *[None] * len(indices)]
    return gradients


@primitive(_scatter_rule)
def scatter(*args: Value, patterns: Sequence[Pattern], shape: tuple[int, ...]) -> Value:
    """The reverse of indexing: add pieces into an array of zeros."""
    total = np.zeros(shape, np.result_type(args[0]))
    for gradient, pattern, indices in pieces_in(args, patterns):
        if indices:  # an index may repeat, and += would count it once
            np.add.at(total, fill(pattern, indices), gradient)
        else:
            total[pattern] += gradient
    return total


def merge(pieces: Sequence[Piece], shape: tuple[int, ...]) -> Value:
    """The sum of the pieces, as a whole gradient."""
    args = [value for piece in pieces for value in (piece.gradient, *piece.indices)]
    return scatter(*args, patterns=tuple(piece.pattern for piece in pieces), shape=shape)
