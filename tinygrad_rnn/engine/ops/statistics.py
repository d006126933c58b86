"""Running sums, variances and norms. NumPy's manual describes each."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.details.settings import numbers
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops import elementwise, reductions
from tinygrad_rnn.engine.ops.elementwise import astype
from tinygrad_rnn.engine.ops.logic import sign
from tinygrad_rnn.engine.ops.rearranging import flip
from tinygrad_rnn.engine.ops.reductions import Axis, count_per_result, extreme_rule, mean, unreduce
from tinygrad_rnn.engine.primitive import primitive


def _cumsum_rule(g: Value, y: Value, x: Value, axis: int | None) -> Value:
    """An element is in its own sum and in every later one, so g is summed from the end."""
    gradient = flip(cumsum(flip(g, axis=axis), axis=axis), axis=axis)
    return gradient if gradient.shape == x.shape else gradient.reshape(x.shape)


@primitive(_cumsum_rule)
def cumsum(x: Value, *, axis: int | None = None) -> Value:
    """The running sums along an axis, or through all the elements.

    >>> tg.cumsum([1, 2, 3])
    array([1, 3, 6])
    """
    if axis is None or np.ndim(x) == 0:
        x = np.reshape(x, np.size(x))
    # The compiler runs this on Tensors to find its parts, where `np.cumsum` would be this op again.
    return np.add.accumulate(x, axis=axis or 0)


@primitive(lambda g, y, x, axis: deviation(g, axis=axis))
def deviation(x: Value, *, axis: Axis = None) -> Value:
    """x minus its mean. A second pass removes the mean's rounding, so equal elements give 0."""
    rough = x - mean(x, axis=axis, keepdims=True)
    return rough - mean(rough, axis=axis, keepdims=True)


def _degrees_of_freedom(x: Value, y: Value, ddof: float) -> float:
    return max(count_per_result(x, y) - float(ddof), 0)


@primitive(lambda g, y, a, b: masked_divide(g, b), lambda g, y, a, b: masked_divide(-g * y, b))
def masked_divide(a: Value, b: Value) -> Value:
    """a / b, but 0 where b is 0. It gives `std` and `norm` the slope 0 at their kink."""
    return a / np.where(b == 0, np.inf, b)


# The variance is y = Σ dᵢ² / (n − ddof), with the deviations dᵢ = xᵢ − mean(x). The path through
# the mean adds nothing, because the deviations sum to 0. So ∂y/∂xᵢ = 2 dᵢ / (n − ddof).


def _var_rule(g: Value, y: Value, x: Value, axis: Axis, ddof: float, keepdims: bool) -> Value:
    return unreduce(g, x, axis) * 2 * deviation(x, axis=axis) / _degrees_of_freedom(x, y, ddof)


@primitive(_var_rule)
def var(x: Value, *, axis: Axis = None, ddof: float = 0, keepdims: bool = False) -> Value:
    """The variance: the sum of squared deviations from the mean, divided by n − `ddof`.

    >>> print(tg.var([1.0, 3.0]), tg.var([1.0, 3.0], ddof=1))
    1.0 2.0
    """
    total = np.sum(np.square(deviation(x, axis=axis)), axis=axis, keepdims=keepdims)
    return total / _degrees_of_freedom(x, total, ddof)


def _std_rule(g: Value, y: Value, x: Value, axis: Axis, ddof: float, keepdims: bool) -> Value:
    slope = masked_divide(deviation(x, axis=axis), unreduce(y, x, axis))
    return unreduce(g, x, axis) * slope / _degrees_of_freedom(x, y, ddof)


@primitive(_std_rule)
def std(x: Value, *, axis: Axis = None, ddof: float = 0, keepdims: bool = False) -> Value:
    """The standard deviation, which is the root of `var`. Where it is 0, its slope counts as 0.

    >>> tg.grad(tg.std)([1.0, 3.0]), tg.grad(tg.std)([2.0, 2.0])
    (array([-0.5,  0.5]), array([0., 0.]))
    """
    return np.sqrt(var(x, axis=axis, ddof=ddof, keepdims=keepdims))


def norm(x: Value, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Value:
    """The length √Σx² of vectors or matrices, or another norm. At 0, its slope counts as 0.

    For vectors, `ord` may be any p from 1 up, or ±∞. For matrices, it may be "fro", ±1 or ±∞.

    >>> print(tg.linalg.norm([3.0, -4.0]), tg.linalg.norm([3.0, -4.0], ord=1))
    5.0 7.0
    """
    if getattr(x, "dtype", np.dtype(object)).kind != "f":
        x = astype(x, dtype=np.float64)
    if ord is None:
        return _norm(x, axis=axis, keepdims=keepdims)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 2 and ord == "fro":
        return _norm(x, axis=axis, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str) and (ord >= 1 or ord == -np.inf):
        return _norm(x, ord=numbers(ord, "ord", "norm"), axis=axis, keepdims=keepdims)
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        # These are the largest or smallest 1-norm of a column (for ±1) or of a row (for ±∞).
        sums = _norm(x, ord=1, axis=axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        extreme = reductions.max if ord > 0 else reductions.min
        return extreme(sums, axis=axes, keepdims=keepdims)
    raise ValueError(
        f"norm of {describe(x)} has no ord={ord!r} over {len(axes)} axes. Over one axis, `ord` may "
        "be a number from 1 up, or ±np.inf. Over two, it may be 'fro', ±1 or ±np.inf."
    )


def _norm_rule(g: Value, y: Value, x: Value, ord: float, axis: Axis, keepdims: bool) -> Value:
    """For y = (Σ |xᵢ|ᵖ)^(1/p), the slope is sign(xᵢ) (|xᵢ| / y)ᵖ⁻¹."""
    if ord == 1:
        return unreduce(g, x, axis) * sign(x)
    if abs(ord) == np.inf:
        return extreme_rule(g, y, elementwise.abs(x), axis, keepdims) * sign(x)
    ratio = masked_divide(x, unreduce(y, x, axis))
    if ord == 2:
        return unreduce(g, x, axis) * ratio
    return unreduce(g, x, axis) * sign(x) * elementwise.abs(ratio) ** (ord - 1)


@primitive(_norm_rule)
def _norm(x: Value, *, ord: float = 2, axis: Axis = None, keepdims: bool = False) -> Value:
    sizes = np.abs(x)
    if ord == -np.inf:
        return np.min(sizes, axis=axis, keepdims=keepdims)
    if ord == 1 or np.size(x) == 0:
        return np.sum(sizes, axis=axis, keepdims=keepdims)
    if ord == np.inf:
        return np.max(sizes, axis=axis, keepdims=keepdims)
    # Divided by the largest, the powers neither overflow nor all vanish.
    largest = np.max(sizes, axis=axis, keepdims=True)
    scale = np.where((largest > 0) & (largest < np.inf), largest, 1)
    total = np.sum((sizes / scale) ** ord, axis=axis, keepdims=keepdims)
    return np.reshape(scale, np.shape(total)) * total ** (1 / ord)
