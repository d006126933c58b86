"""NumPy's `hstack`, `vstack` and `pad`. As for `concat`, a part's gradient is a slice of `g`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.engine.details.settings import counts, numbers
from tinygrad_rnn.engine.graph import Array, Value
from tinygrad_rnn.engine.ops.indexing import ARRAY, SparseGradient
from tinygrad_rnn.engine.ops.shapes import along
from tinygrad_rnn.engine.primitive import primitive

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def hstack(parts: Iterable[Value]) -> Value:
    """Join matrices side by side, or vectors end to end.

    >>> tg.hstack([[1, 2], 3])
    array([1, 2, 3])
    """
    return _hstack(*parts)


def vstack(parts: Iterable[Value]) -> Value:
    """Join matrices one below the other. A vector counts as one row.

    >>> tg.vstack([[1, 2], [3, 4]])
    array([[1, 2],
           [3, 4]])
    """
    return _vstack(*parts)


def _with_axes(x: Value, ndim: int) -> Value:
    """`x` with at least that many axes. The new ones have the length 1, and come first."""
    if np.ndim(x) >= ndim:
        return x
    return np.reshape(x, (1,) * (ndim - np.ndim(x)) + np.shape(x))


def _cut_apart(g: Value, parts: tuple[Value, ...], axis: int) -> list[Value]:
    """The slice of `g` at each part's place, in that part's shape."""
    gradients = []
    start = 0
    for part in parts:
        if np.ndim(part) == g.ndim:
            place: int | slice = slice(start, start + part.shape[axis])
            start += part.shape[axis]
        else:  # The part gained the axis, so a single index takes that away again.
            place = start
            start += 1
        gradients.append(g[along(axis, g.ndim, place)])
    return gradients


@primitive(
    lambda g, y, *parts: _cut_apart(g, parts, axis=min(1, g.ndim - 1)),
    hint="The parts must have the same number of rows.",
)
def _hstack(*parts: Value) -> Value:
    are_vectors = all(np.ndim(part) <= 1 for part in parts)
    return np.concatenate([_with_axes(part, 1) for part in parts], axis=0 if are_vectors else 1)


@primitive(
    lambda g, y, *parts: _cut_apart(g, parts, axis=0),
    hint="The parts must have the same number of columns.",
)
def _vstack(*parts: Value) -> Value:
    return np.concatenate([_with_axes(part, 2) for part in parts], axis=0)


def pad(
    x: Value,
    pad_width: ArrayLike,
    mode: str = "constant",
    *,
    constant_values: ArrayLike | None = None,
) -> Value:
    """`x` with a border. `pad_width` is one width, (before, after), or such a pair for each axis.

    The border holds `constant_values`, or else 0. In the other modes it holds copies from `x`.

    >>> tg.pad([1, 2], (1, 0)), tg.pad([1, 2], 1, mode="edge")
    (array([0, 1, 2]), array([1, 1, 2, 2]))
    """
    if mode not in PAD_MODES:
        raise ValueError(f"pad has no mode={mode!r}. Its modes are {', '.join(PAD_MODES)}.")
    if constant_values is None:
        constant_values = 0
    elif mode != "constant":
        raise ValueError(f"pad takes `constant_values` only with mode='constant', not {mode!r}")
    return _pad(
        x,
        pad_width=counts(pad_width, "pad_width", "pad"),
        mode=mode,
        constant_values=numbers(constant_values, "constant_values", "pad"),
    )


def _pairs(setting: Any, ndim: int) -> Any:
    """A setting as (before, after) for each axis."""
    return np.broadcast_to(setting, (ndim, 2)).tolist()


def _sources(shape: tuple[int, ...], pad_width: Any, mode: Any) -> tuple[Array, ...]:
    """The key that picks each element of the result from `x`: every axis's positions, padded."""
    widths = _pairs(pad_width, len(shape))
    return np.ix_(*[np.pad(np.arange(n), widths[axis], mode) for axis, n in enumerate(shape)])


def _pad_rule(
    g: Value, y: Value, x: Value, pad_width: Any, mode: str, constant_values: Any
) -> Value:
    if mode != "constant":
        return SparseGradient(g, (ARRAY,) * x.ndim, _sources(x.shape, pad_width, mode))
    starts = [before for before, _ in _pairs(pad_width, x.ndim)]
    return g[tuple(slice(start, start + n) for start, n in zip(starts, x.shape, strict=True))]


@primitive(_pad_rule, hint="Give one number, (before, after), or such a pair for each axis.")
def _pad(x: Value, *, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Value:
    if mode != "constant":
        return x[_sources(np.shape(x), pad_width, mode)]
    values = _pairs(constant_values, np.ndim(x))
    for axis, widths in enumerate(_pairs(pad_width, np.ndim(x))):
        before, after = [
            np.full((*x.shape[:axis], width, *x.shape[axis + 1 :]), value, x.dtype)
            for width, value in zip(widths, values[axis], strict=True)
        ]
        x = np.concatenate([before, x, after], axis=axis)
    return x
