"""NumPy's functions on Tensors: each goes to the matching op, or raises. None cuts the graph."""

import inspect
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops import (
    contraction,
    elementwise,
    essentials,
    joining,
    log_space,
    logic,
    products,
    rearranging,
    reductions,
    shapes,
    statistics,
)

Function = Callable[..., Value]


class NoMatchingOp(TypeError):
    """NumPy can do this to an array, but not to a Tensor."""


def _dot(a: Value, b: Value) -> Value:
    if np.ndim(b) > 2:
        raise TypeError("np.dot has no op for more than two axes on the right. Use @.")
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    return a @ b


def _zeros_shaped_like(x: Value) -> Value:
    """The shape and dtype of `x` without its values. It takes no memory."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def _by_shape(function: Function) -> Function:
    """For a function that reads only the shape and the dtype of its argument."""
    return lambda x, *args, **options: function(_zeros_shaped_like(x), *args, **options)


def _as_reshape(function: Function) -> Function:
    """For a function that only adds or removes axes of length 1."""
    return lambda x, *args, **options: x.reshape(_by_shape(function)(x, *args, **options).shape)


def _by_keyword(function: Function, op: Function) -> Function:
    """For a function whose positions differ from the op's: the third of `np.sum` is `dtype`."""
    signature = inspect.signature(function)

    def call(*args: Value, **options: Any) -> Value:
        given = signature.bind(*args, **options).arguments
        x = given.pop("a")
        changed = {k: v for k, v in given.items() if v is not signature.parameters[k].default}
        return op(x, **changed)

    return call


def _ops_with_numpys_names() -> dict[Function, Function]:
    found = {}
    first_files = (essentials, logic, elementwise, shapes, reductions, products)
    for module in (*first_files, log_space, contraction, rearranging, joining, statistics):
        for name, op in vars(module).items():
            if name in np.__all__ and getattr(op, "__module__", None) == module.__name__:
                found[getattr(np, name)] = op
    return found


MATCHING_OPS: dict[Function, Function] = {
    **_ops_with_numpys_names(),
    np.multiply: essentials.hadamard,
    np.square: lambda x: x * x,
    np.greater: lambda a, b: logic.less(b, a),
    np.greater_equal: lambda a, b: logic.less_equal(b, a),
    np.isnan: lambda x: x != x,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.dot: _dot,
    np.linalg.norm: statistics.norm,
    **{f: _as_reshape(f) for f in (np.expand_dims, np.squeeze)},
    np.shape: attrgetter("shape"),
    np.ndim: attrgetter("ndim"),
    **{f: _by_shape(f) for f in (np.size, np.zeros_like, np.ones_like)},
}
for _f in (np.sum, np.mean, np.max, np.amax, np.min, np.amin, np.argmax, np.var, np.std, np.cumsum):
    MATCHING_OPS[_f] = _by_keyword(_f, MATCHING_OPS[_f])


def call_numpy(
    function: Function, method: str, args: Sequence[Value], options: dict[str, Any]
) -> Value:
    name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
    if "out" in options:
        raise NoMatchingOp(
            f"{name} cannot write in place beside a Tensor: that would cut the graph. Assign its "
            "result, as in `a = a + t` instead of `a += t`, and leave out `out=`."
        )
    if function not in MATCHING_OPS or method != "__call__":
        if method != "__call__":
            name = f"{name}.{method}"
        raise NoMatchingOp(
            f"{name} has no matching op, so it would cut the graph. Write it in tg's ops, declare "
            "it with tg.primitive or, outside tg.jit, pass `.data`."
        )
    return MATCHING_OPS[function](*args, **options)
