"""NumPy's functions on Tensors: each goes to the matching op, or raises. None cuts the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops import elementwise, logic, products, reductions, shapes


def _dot(a: Value, b: Value) -> Value:
    if np.ndim(b) > 2:
        raise TypeError("np.dot has no op for more than two axes on the right. Use @.")
    return a @ b if np.ndim(a) and np.ndim(b) else a * b


def _blank(x: Value) -> Value:
    """The shape and dtype of `x` without its values."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def _by_shape(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x, *args, **options: function(_blank(x), *args, **options)


def _as_reshape(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x, *args, **options: x.reshape(function(_blank(x), *args, **options).shape)


MATCHING_OPS: dict[Any, Callable[..., Value]] = {
    getattr(np, name): op
    for module in (logic, elementwise, shapes, reductions, products)
    for name, op in vars(module).items()
    if getattr(op, "__module__", None) == module.__name__ and name in np.__all__
}
_SPELLED_OTHERWISE: dict[Any, Callable[..., Value]] = {
    np.multiply: elementwise.hadamard,
    np.square: lambda x: x * x,
    np.greater: lambda a, b: logic.less(b, a),
    np.greater_equal: lambda a, b: logic.less_equal(b, a),
    np.isnan: lambda x: x != x,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.dot: _dot,
    **{f: _as_reshape(f) for f in (np.expand_dims, np.squeeze, np.ravel)},
    **{f: _by_shape(f) for f in (np.shape, np.ndim, np.size, np.zeros_like, np.ones_like)},
}
MATCHING_OPS |= _SPELLED_OTHERWISE


def call_numpy(function: Any, method: str, args: Any, options: dict[str, Any]) -> Value:
    name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
    if "out" in options:
        raise TypeError(
            f"{name} cannot write in place beside a Tensor: that would cut the graph. Assign its "
            "result, as in `a = a + t` instead of `a += t`, and leave out `out=`."
        )
    if function not in MATCHING_OPS or method != "__call__":
        raise TypeError(
            f"{name}{'' if method == '__call__' else f'.{method}'} has no matching op, so it would "
            "cut the graph. Write it in tg's ops, declare it with tg.primitive or, outside tg.jit, "
            "pass `.data`."
        )
    return MATCHING_OPS[function](*args, **options)
